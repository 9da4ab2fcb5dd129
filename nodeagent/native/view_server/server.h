/* The view's server: serves the master's files to one client, through transport.h.

   It runs as the job's owner, and makes for each request the system call that the program made on
   the node, so the master's kernel checks every access and gives every error. view_protocol.h has
   the messages. One thread takes the requests in order; only a call that may block for long gets
   another.

   Whatever it says of a file, it first puts an inotify watch on that file, and it passes on the
   watches' events before it takes a request. That is what lets the client cache. Where no watch
   would hear of every change, it says so, and the client asks each time.

   It trusts nothing in a request, and follows no symbolic link in a name.

       main.c       the loop, and the decoder
       records.c    what it sends
       nodes.c      which file a number stands for
       watches.c    inotify
       unwatched.c  changes to open files that inotify misses
       software.c   which trees hold software, and what else the arguments say of paths
       names.c      requests about directories
       metadata.c   requests about attributes
       files.c      requests about open files, with mappings.c
       locks.c      requests about locks
       pipes.c      named pipes
       turns.c      files that are shared memory */
#pragma once

#include <linux/magic.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "background.h"
#include "containers.h"
#include "transport.h"
#include "view_protocol.h"

/* A watch on NFS hears only of what is done through this host. */
static inline bool is_nfs(long file_system) { return file_system == NFS_SUPER_MAGIC; }

/* A descriptor that is closed when its variable goes out of scope. */
#define SCOPED __attribute__((cleanup(close_scoped)))
void close_scoped(const int *fd);

/* A path to what a descriptor refers to. It does for calls that take no O_PATH descriptor. */
struct fd_path {
    char text[32];
};
struct fd_path fd_path(int fd);

/* The same directory may be mounted twice, and a new file often gets a removed one's inode number.
 */
struct file_key {
    uint64_t device, inode, generation;
    uint32_t mount, type;
};

struct turn {
    int file, stand_in;
};

struct node {
    struct link by_number, by_key, by_watch;
    uint64_t number, told; /* `told` counts the entries that the client has yet to forget. */
    unsigned references;   /* From children and handles. */
    struct file_key key;
    struct node *parent; /* With `name`, where it was seen last. */
    char *name;
    char *fixed_path; /* A fixed node is whatever is at this path. */
    int fd;           /* O_PATH, or -1. */
    long file_system; /* Its magic number. */
    uint32_t traits;  /* Those that come from its place. */
    struct handle *handles;
    struct lock_owner *lock_owners;
    struct turn *turn;

    int watch;            /* Or -1. */
    uint16_t news_sent;   /* watches.c keeps from repeating itself with this. */
    unsigned unused_news; /* Of a directory's names, since the client last asked about it. */
    unsigned lookups;
    uint64_t modifications;

    double news_at;           /* When unwatched.c last sent news of it, */
    uint64_t bytes_read;      /* and what has been read since. */
    bool is_mapped;           /* For writing, by a process here, at unwatched.c's last search. */
    struct timespec unmapped; /* Its ctime when a search last found none. */
};

struct handle {
    struct link by_number;
    struct handle *next; /* Of its node. */
    struct node *node;
    int fd;
    int nfs_lock_fd; /* Or -1. See locks.c. */
    bool reads, writes, appends;
    struct stat opened;
    uint64_t modifications; /* Its node's, at the open. */
};

/* A request that has been checked against its row in main.c. */
struct call {
    struct view_request request;
    struct node *node;
    int fd; /* Of `node`, if the row asks for it. */
    struct handle *handle;
    const char *name;
    const char *data; /* What follows the name. */
    size_t length;

    struct view_reply reply;
    struct buffer *answer; /* The reply's data. */
};

/* A handler returns 0, or an errno, or this if it will call send_reply() later. */
enum { REPLY_LATER = -1 };
typedef int handler(struct call *call);

/* Makes a system call's result into a handler's. */
int error_of(long result);

/* records.c */
void send_record(enum view_record_type type, int flags, uint64_t subject, const void *data,
                 size_t length);
void send_reply(uint64_t id, struct view_reply reply, const void *data, size_t length);
int send_attributes(struct node *node, int fd, int flags);

/* Says what is at `name`, or that nothing is. `found` may be NULL. */
int send_entry(struct node *directory, int directory_fd, const char *name, struct node **found);

/* The same for the file that is open as `fd`. An empty name means that it has none. */
int send_entry_of(struct node *directory, const char *name, int fd, struct node **found);
void add_path(struct buffer *answer, int fd);
bool is_settled(const struct stat *status);                          /* See TRAIT_SETTLED. */
bool is_dormant(const struct node *node, const struct stat *status); /* See TRAIT_DORMANT. */

/* nodes.c */
void nodes_add_fixed(const char *root, const char *path);
struct node *node_numbered(uint64_t number);
struct node *node_asked_for(uint64_t number); /* Not one that the client has forgotten. */

/* The node of the file that is open as `fd`, which was found under `name`. NULL sets errno. */
struct node *node_of(struct node *directory, const char *name, int fd);

/* With O_PATH. It follows no link, but has an automounter do its work. */
int open_entry(int directory_fd, const char *name);

/* Returns a new descriptor, or -1. ESTALE means that the file is no longer where it was. */
int node_open(struct node *node);
void node_keep_open(struct node *node, int fd);
void node_release(struct node *node); /* Frees it if nothing needs it. */
void node_mark_gone(struct node *node);
void nodes_close_recent(void);
void nodes_expire(void); /* The same, once they have been open for a while. */
handler on_forget;

/* watches.c */
struct own_change {
    struct node *file; /* Whose content the request wrote. */
    struct node *directories[2];
    const char *names[2];
};

void watches_begin(void);
int watches_fd(void);
int watches_mounts_fd(void);
bool watch_add(struct node *node, int fd);
bool watch_hears_all(const struct node *node); /* And not only of the directories in it. */
void watch_remove(struct node *node);
void watches_drop_all(void);
bool watches_expire(void); /* Returns whether it should be called again soon. */

/* Sends the news. `own` is what the request at hand has just changed, or NULL. */
void watches_drain(const struct own_change *own);

/* software.c */
bool software_add_rule(const char *argument);
bool is_exported(const struct handle *handle); /* Whether nodes mount it from this host. */
uint32_t software_traits(const struct node *directory, const char *name, int fd);

/* names.c */
bool is_plain_name(const char *name);
void send_changed_directory(struct call *call);
handler on_lookup, on_list, on_mknod, on_mkdir, on_symlink, on_link, on_unlink, on_rename;

/* metadata.c */
handler on_describe, on_readlink, on_access, on_statfs, on_change, on_get_xattr, on_set_xattr;

/* pipes.c */
handler on_probe_pipe;
bool pipes_expire(void); /* Returns whether any claim is left. */

/* files.c */
struct handle *handle_numbered(uint64_t number);
struct handle *handle_after(struct handle *handle); /* NULL comes before the first, and after the last. */
handler on_open, on_create, on_close, on_read, on_write, on_fsync, on_allocate, on_seek,
    on_copy, on_digest, on_locate;
void ask_file_server(int fd);
int set_appending(struct handle *handle, bool appends);
int send_written(struct call *call, int error); /* Returns the error. */

/* unwatched.c */
void unwatched_note_open(void);
void unwatched_send_changes(void); /* A program on the node has had a message. */
int unwatched_poll(void);          /* Gives the milliseconds until it is due again, or -1. */

/* mappings.c */
handler on_merge;

/* locks.c */
void locks_close(struct handle *handle);
bool locks_interrupt_cancelled(void); /* Returns whether it should be called again soon. */
handler on_lock, on_test_lock, on_drop_locks, on_cancel;

/* turns.c */
handler turn_take; /* If the call's file needs one. */
void turn_end_if_unused(struct node *node);
