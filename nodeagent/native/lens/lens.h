/* The lens: a libfuse module on top of sshfs, which adds exact attributes, locks and a cache.

   It runs on the node with the job owner's rights, in many threads, and outside the view: a path
   that it opens itself is the node's own. Results are 0 or a negative errno. */
#pragma once

#include <stdbool.h>

#include "aside.h"
#include "libfuse.h"

extern struct fuse_fs *sshfs;

/* kernel.c */

/* What the kernel may remember of a path without asking again: nothing, its name, or its attributes
   too. The time spans a program's start, and a start that follows a change waits it out. */
enum lease { LEASE_NONE, LEASE_NAME, LEASE_ALL };
enum { LEASE_NANOSECONDS = 50 * 1000 * 1000 };

/* For the reply to this thread's request. */
extern __thread struct amendment {
    enum lease lease;
    uint32_t mark;
    bool only_reads;
} kernel_amendment;

/* That of the file that this thread's request is about, or 0. */
uint32_t kernel_mark(void);

/* A reply; or, with 0 for the request's number and a code for the error, a notice. */
void kernel_tell(uint64_t unique, int error, void *body, size_t length);
void kernel_drop_pages(uint64_t node, uint32_t mark);

/* locks.c */

struct fuse_in_header;
void locks_request(const struct fuse_in_header *header, uint32_t mark); /* It replies, later. */
bool locks_interrupt(uint64_t unique); /* False if that request is not one of these. */
void locks_flush(opened file);         /* A process has closed it. */
void locks_release(opened file);       /* The last one has. */

/* master.c */

struct facts {
    int error;
    bool watched, readable;
    bool nodes_own; /* The master lacks it. */
    uint64_t version;
    uint32_t mark;
    struct stat status;
};

/* A link's target, or a directory's entries: each a byte for its type, a name and a NUL. */
struct text {
    char *bytes;
    size_t length;
};

int master_ask(enum aside verb, const char *path, const int64_t *given, int64_t *value);
int master_exchange(enum aside verb, const char *path, const int64_t *given, int64_t *answer);
void master_forget_readahead(void);
struct facts master_facts(const char *path);
int master_text(const char *path, const struct facts *facts, struct text *text);

/* memory.c: these ask the master unless they remember. */

struct facts memory_facts(const char *path);
int memory_text(const char *path, struct text *text); /* The caller frees the bytes. */
bool memory_was_watched(const char *path);

/* Grants as much as memory_refresh() can take back. */
enum lease memory_lease(const char *path, const struct facts *facts);

/* Notes the version being opened, or 0. True if the kernel's pages hold that version already. */
bool memory_reopens(const char *path, uint64_t version);

void memory_doubt(void);             /* Others may have changed anything. */
void memory_refresh(void);           /* The same, and waits until the kernel has no stale lease. */
void memory_touch(const char *path); /* This node has changed it. NULL for any path. */

/* landmarks.c: the directories and files on which the viewer mounts something. */

void landmarks_load(void);
void landmarks_end_building(void);
bool landmarks_stand_in(const char *path, bool master_lacks_it, struct stat *status);

/* cache.c */

/* A descriptor for the same content on the node's disk, or -1. */
int cache_open(const char *path, const struct facts *facts);

/* files.c: what is open. */

void files_install(struct fuse_operations *operations);
opened files_remote(opened file); /* What sshfs knows it as; NULL if it has no such thing. */
int files_status(opened file, struct stat *status);
bool files_is_hidden(const char *path);
char *files_path(opened file); /* Where it is now. The caller frees it. */
int files_open_directory(const char *path, opened directory);

/* Keeps open what has this hidden name, until files_release(). False if nothing has. */
bool files_hold_hidden(const char *path, opened held);
int files_release(const char *path, opened file);
int files_hidden_status(const char *path, struct stat *status);
int files_former_status(uint32_t mark, struct stat *status); /* Replaced or removed elsewhere. */
void files_set_mark(opened file, uint32_t mark);
void files_renamed(const char *from, const char *to);
