/* The view's client: a FUSE file system that shows the master's files on a node.

   It speaks linux/fuse.h on descriptor 3, and view_protocol.h through transport.h. It
   runs as the job's owner, in one thread that never waits for the master: an operation that needs
   the server leaves a call behind, and the call's continuation answers the kernel.

   Three rules keep what it shows true.

   1. It remembers a fact only if the server watches the file, and until there is news of it.
   Records are applied in order, so whoever sees one change here sees all earlier ones too.
   2. News takes time to come. A program could learn of a change sooner in another way, and whoever
      passes such a message on says so first (view_control.h). Nothing remembered is then used until
      the server has answered a later request.
   3. The kernel remembers little: attributes, which can be taken back at once; an open file's
   pages, which a thread drops; and, for a short lease, a directory's name or one that is missing.
      Taking a name back can deadlock and detaches mounts, so news of a leased name waits until the
      lease is over.

   A write is sent without waiting for its reply, and a close waits for all of them.

       main.c         the arguments and the loop
       kernel.c       FUSE's requests and replies
       server.c       calls to the server, and its records
       nodes.c        what is remembered of files and names
       coherence.c    when that may be used
       names.c        operations on names
       directories.c  listings
       metadata.c     operations on attributes
       files.c        opening and closing
       open_ahead.c   opening the small files that will be read next
       reads.c, writes.c, mappings.c, locks.c, turns.c
       bulk.c         large files, through the node's NFS mount
       software.c     copies of software on the node, with cache.c
       node_files.c   system files that only the node has
       failures.c     what a program must be failed for, with pipes.c */
#pragma once

#include <linux/fuse.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "background.h"
#include "containers.h"
#include "transport.h"
#include "view_control.h"
#include "view_protocol.h"

enum { DEVICE_FD = 3, RINGS_FD = 4 };

struct listing {
    unsigned references;
    size_t count;
    const char **entries; /* Each as RECORD_LISTING has it. */
    size_t *by_name;      /* Their indexes, once those are needed. */
    char *bytes;
};

/* An inode of the kernel's. It lasts while the kernel, an entry or a hold refers to it. */
struct node {
    struct link link;
    uint64_t number, told; /* The server's number, and how often the server has named it. */
    uint64_t lookups;      /* How often the kernel has been given it. */
    unsigned holds;
    struct view_attributes attributes;
    bool is_fresh; /* There has been no news since the attributes came. */
    bool is_fixed; /* A mount point or on the way to one, so its name must never change. */
    bool is_local; /* The node's own file, which the server knows nothing of. */
    bool
        is_retired; /* It has been overwritten, and stays only for those who run the old content. */
    bool is_library, is_made_here, was_modified, has_pages, has_record_locks;
    struct entry *entry; /* The name by which the server knows it. */
    double name_leased_until, attributes_leased_until;
    char *system_path; /* If it lies in a system tree. */
    char *link_target;

    struct entry *entries;
    bool is_complete; /* A name that has no entry does not exist. */
    bool is_listing_fresh;
    struct listing *listing;

    struct handle *handles;
    uint64_t opened_next; /* The number of the file that was opened after this one, last time. */
    unsigned unanswered_writes;
    uint64_t edition;       /* Grows whenever bytes that were read ahead may be out of date. */
    uint64_t paged_version; /* Of the content in the kernel's pages, or 0 if that is in doubt. */
    int base_fd;            /* See mappings.c. */
    struct node *next_with_base;
    bool has_turn; /* It is shared memory, and no other host uses it now. */
    struct download *download;
};

struct entry {
    struct link link;
    struct entry *next, **previous;
    struct node *directory, *node; /* The second is NULL for a name that is missing or unknown. */
    bool is_fresh;
    char name[];
};

/* An open file or directory. Its address is the kernel's name for it. */
struct handle {
    struct handle *next; /* Of its node. */
    struct node *node;
    uint64_t number;
    unsigned holds;
    uint32_t flags;     /* enum view_file_flag */
    int copy_fd;        /* The content on the node's disk, or -1. */
    bool reads_copy;    /* Until the master's file is written. */
    bool is_attached;   /* The server has it open. */
    bool is_program;    /* Its content must not change under it. */
    bool is_direct;     /* The kernel keeps no pages for its reads and writes. */
    bool is_noticeable; /* Others wait for its close: it has locked, or writes an executable. */
    bool is_open, is_directory, has_little_space, has_failed;
    int pid; /* That used it last. */
    unsigned unanswered_writes;
    int write_error;
    struct read_ahead *ahead;
    struct listing *listing;
    uint64_t bytes_asked; /* To be read or written. */
    struct bulk *bulk;
};

/* A request from the kernel. */
struct operation {
    struct fuse_in_header header;
    struct node *node;
    const void *body;
    size_t length;
    bool is_confirmed; /* The server has replied to something since it came. */
    bool is_described; /* It has also given the attributes of the node. */
    bool is_written_back; /* What was stored into mappings before it has been sent. */
    double waits_since;   /* For this host's turn. */
};
typedef void handler(const struct operation *operation);

/* An operation that waits. It holds its node. */
struct parked {
    struct parked *next;
    struct operation operation;
};

struct answer {
    int error;
    uint32_t flags;
    uint64_t value;
    const char *data;
    size_t length;
};

/* A request that the server has yet to answer. It holds its node and its handle. */
struct call;
typedef void continuation(struct call *call, const struct answer *answer);
struct call {
    struct link link;
    struct view_request request;
    struct operation operation;
    struct handle *handle;
    continuation *then;
    uint64_t doubts; /* How many there had been when it was made. */
    void *context;
    struct call *next_bulk; /* These are for a write that waits to go through NFS. */
    uint64_t position, after;
};

static inline uint64_t smaller(uint64_t one, uint64_t other) { return one < other ? one : other; }

/* main.c */
extern struct settings {
    const char *cache;
    int64_t cache_limit;
    double turn_patience; /* In seconds. */
    char **nfs_trees;     /* With a NULL. */
    bool has_one_user; /* It is in a user namespace, where the kernel refuses any other owner. */
    uint32_t uid, gid;
} settings;

void wake_by(double time); /* Holds for the next wait only. */

/* kernel.c */
extern bool kernel_maps_direct_files;
void kernel_receive(void);
void kernel_dispatch(const struct operation *operation);
void reply(const struct operation *operation, const void *body, size_t length);
void reply_parts(const struct operation *operation, const struct iovec *parts, int count);
void reply_error(const struct operation *operation, int error); /* 0 is success, with no body. */
continuation pass_error_on;
uint64_t kernel_id(const struct node *node);
struct node *kernel_node(uint64_t id);
struct handle *kernel_handle(uint64_t id);
void kernel_invalidate(uint64_t id, bool with_pages); /* With pages it can block: use a thread. */
void park(struct parked **queue, const struct operation *operation);
void resume_all(struct parked **queue, handler *resume);

/* server.c. `operation` needs only its node, and `handle` may be NULL. */
struct call *ask(const struct operation *operation, struct handle *handle,
                 struct view_request request, const void *data, size_t length, continuation *then);

/* The same, but it may wait a moment for other requests to travel with. */
struct call *ask_soon(const struct operation *operation, struct handle *handle,
                      struct view_request request, const void *data, size_t length,
                      continuation *then);
void tell(struct view_request request); /* Soon, and with no reply. */

/* Adds to a call's data, unless it has been sent or another request has come after it. */
bool server_extend(struct call *call, const void *data, size_t length);
void call_finish(struct call *call, const struct answer *answer);
void server_hurry(void);
double server_waited(void); /* As view_waited. */
struct call *server_find_call(uint64_t kernel_request);
bool server_send(struct pollfd *polls);          /* As transport_prepare. */
bool server_receive(const struct pollfd *polls); /* Returns false when the server has gone. */
void server_rest(void);

/* nodes.c */
extern struct node *root_node, *control_node;
void nodes_begin(void);
void nodes_add_fixed(const char *path, bool is_directory, bool is_system);
struct node *node_new(void);
struct node *node_numbered(uint64_t number);
void node_release(struct node *node); /* Frees it if nothing refers to it. */
void node_let_go(struct node *node);  /* Ends a hold. */
uint64_t node_version(const struct node *node);
struct entry *entry_find(const struct node *directory, const char *name);
void nodes_apply(const struct view_record *record, const char *data, size_t length);
void nodes_trim(void);

/* coherence.c */
extern struct view_state *shared;
void coherence_begin(void);
void coherence_check(void);

/* Counts requests that change files and have yet to be answered. */
void count_change(int step);
void coherence_confirm(uint64_t doubts_then);

/* Whether what is remembered may answer the operation. If not, it is dispatched again later.
   `is_volatile` is for what programs change as they run. */
bool coherence_allows(const struct operation *operation, bool is_volatile);

/* Gives a number that changes whenever a program here may have got a message from another host, or
   0 if that could happen to this process unnoticed. */
uint64_t coherence_count_messages(int pid);
uint32_t lease_name(struct node *node); /* These give nanoseconds. */
uint32_t lease_attributes(struct node *node);
void await_name_lease(const struct node *node);
uint32_t lease_missing_name(const struct operation *lookup);

/* With no name it is for all of the directory's. The kernel knows of its own changes already. */
void end_missing_name_lease(const struct node *directory, const char *name, bool is_own);
void drop_attributes(struct node *node);
void drop_pages(struct node *node);
void dispatch_after_drops(const struct operation *operation);
void reply_after_drops(const struct operation *operation);
handler on_control;

/* names.c */
struct fuse_entry_out entry_for(const struct operation *operation, struct node *node);
void reply_entry(const struct operation *operation, struct node *node);
handler on_lookup, on_mknod, on_mkdir, on_symlink, on_link, on_unlink, on_rename;

/* directories.c */
struct listing *listing_new(const char *bytes, size_t length);
const char *listing_name(const struct listing *listing, size_t index);
const char *listing_name_after(struct listing *listing, const char *name, bool is_sorted);
void listing_release(struct listing *listing);
handler on_opendir, on_readdir;

/* metadata.c */
struct fuse_attr attributes_for(const struct node *node);

/* Whether the node's attributes may answer the operation. If not, it is dispatched again later. */
bool has_attributes(const struct operation *operation);
handler on_getattr, on_setattr, on_readlink, on_access, on_statfs, on_getxattr, on_setxattr;

/* files.c */
uint64_t handle_next_number(void);
struct handle *handle_new(const struct operation *operation, struct node *node, uint32_t flags);
void handle_attach(struct handle *handle);
void handle_mark_noticeable(struct handle *handle);
void handle_detach(struct handle *handle);
void handle_close(struct handle *handle);
void handle_let_go(struct handle *handle);
bool files_run_as_program(const struct node *node);
void files_on_change(struct node *node, bool was_written);
void files_before_own_change(struct node *node);
void reply_open(const struct operation *operation, struct handle *handle);
handler files_open, on_open, on_create, on_flush, on_release, on_fsync;

/* Answers an open for reading with a handle that the server has opened already. */
void files_open_with(const struct operation *operation, uint64_t number, const struct answer *answer);

/* open_ahead.c */
bool open_ahead_takes(const struct operation *operation); /* An open for reading. */
void open_ahead_note_open(const struct node *node);
void open_ahead_note_reply(const struct call *call);
void open_ahead_stop(void); /* Something later than its replies is asked for, or has come. */
void open_ahead_check(void);

/* reads.c */
void reads_keep_first(struct handle *handle, const struct answer *answer);

/* Calls files_before_own_change(), but a small file that the handle has whole stays known. */
void reads_note_write(struct handle *handle, uint64_t offset, const struct iovec *bytes);
void reads_end(struct handle *handle);
handler on_read, on_lseek;

/* writes.c */
handler on_write, on_fallocate, on_copy;

/* mappings.c */
void base_store(struct node *node, uint64_t offset, const struct iovec *parts, int count,
                size_t asked);
void base_erase(struct node *node, uint64_t offset, uint64_t length);
void base_truncate(struct node *node, uint64_t size);
void base_end_if_unused(struct node *node);
handler write_mapped;

/* Whether what programs have stored into mapped files has been sent. If not, the operation is
   dispatched again later. `keeps_pages` spares a large file being read again. */
bool mappings_are_written_back(const struct operation *operation, bool keeps_pages);

/* bulk.c */
/* Whether it is settled which way a handle's bytes go. If not, it is dispatched again later. */
bool bulk_is_settled(const struct operation *operation, struct handle *handle, size_t size);
bool bulk_takes(const struct call *call);

/* Writes `bytes`, or reads if that is NULL. A read that succeeds finishes its call instead. */
void bulk_carry(struct call *call, const void *bytes, void (*then)(struct call *, bool is_done));
void bulk_end(struct handle *handle);

/* turns.c */
void turns_wait(const struct operation *operation, const struct answer *refusal);
void turns_check(void);

/* locks.c */
handler on_lock, on_ioctl, on_interrupt;

/* software.c */
int software_find_copy(const struct node *node);

/* Gets a copy for a handle that the server has just opened, if it can. Returns true if that takes
   time, and then answers the open itself. */
bool software_copy(const struct operation *operation, struct handle *handle,
                   const struct answer *opened);

/* cache.c */
struct cache_name {
    char text[33];
};
void cache_begin(void);
struct cache_name cache_name_for(const void *facts, size_t length);
bool cache_takes(uint64_t size);
int cache_open(struct cache_name name, uint64_t size);
int cache_open_unnamed(void);
void cache_publish(struct cache_name name, int fd);

/* node_files.c */
struct node *node_file_find(const struct node *directory, const char *name);
void node_file_forget(struct node *node);
struct listing *node_file_list(const struct node *directory);
bool on_node_file(const struct operation *operation); /* False leaves it to the usual handler. */

/* failures.c */
void failure_add(int pid, const char *format, ...) __attribute__((format(printf, 2, 3)));
char *failure_take(int ancestor); /* The caller frees it. */
bool read_process_file(int pid, const char *name, char *text, size_t room);

/* pipes.c */
void pipes_note_lookup(int pid, struct node *node, const char *name);
void pipes_note_activity(int pid);
void pipes_check(void);
handler pipes_check_caller; /* At once, and then it replies. */
