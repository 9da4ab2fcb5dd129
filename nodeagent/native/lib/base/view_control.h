/* How a process in a view keeps it in step with the messages that it passes between hosts.

   A node caches what the master has said, and holds writes back for a moment. So whoever passes on
   something by which one program can tell another of a change, such as bytes in a pipe, a signal, a
   start or an end, makes one of these calls first. Outside a view they do nothing. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/ioctl.h>

/* The client answers for this file's extended attributes itself. */
#define VIEW_CONTROL "/.bpspool-view"
#define VIEW_REFRESH "user.refresh"
#define VIEW_FLUSH "user.flush"
#define VIEW_FAILURE "user.failure"
#define VIEW_WAITED "user.waited"
#define VIEW_CHECK_PIPE "user.check-pipe" /* The caller has just opened a named pipe. */
#define VIEW_STATE "user.state" /* Gives the identity of the view_state, and then its path. */

/* FUSE does not pass on flock() for a directory. This ioctl takes the same argument. */
#define VIEW_FLOCK _IO('b', 0x51)

/* In a user namespace every file seems to be the job's owner's. Its block size then says whether that
   is so, and this attribute has the truth, as a struct view_owner. Setting it is a chown(). */
#define VIEW_OWNER "system.bpspool_owner"
enum { VIEW_BLOCK = 128 << 10, VIEW_ROOTS_BLOCK = 64 << 10, VIEW_OTHERS_BLOCK = 32 << 10 };

struct view_owner {
    uint32_t uid, gid;
};

enum { VIEW_FAILURE_MAX = 4096 + 512 };

/* A failure begins with this if one machine would not have had it. No script expects it, then. */
#define VIEW_FAILS_JOB "!"

/* Shared memory, which spares a busy stream a question to the client for each of its packets. */
struct view_state {
    uint64_t identity;
    _Atomic uint64_t doubts;      /* Counts the refreshes. */
    _Atomic int64_t leased_until; /* Monotonic nanoseconds. */
    _Atomic unsigned open_files; /* Those through which a program could see another host's write. */
    _Atomic unsigned unflushed; /* Unanswered changes, and files whose close others would notice. */
};

/* For a process that is about to get another /proc: a descriptor of the one that the client has. */
void view_use_proc(int proc);

/* After a message has come, and before a program here gets it: from now on the view shows all that
   had happened on the master. */
void view_refresh(void);

/* After a program here has produced a message, and before it leaves: the master has all that was
   written and closed here. Returns false if the master is slow to answer. Then try again. */
bool view_flush(void);

/* Flushes, and gives one thing that the view has failed to do for a descendant of this process,
   which that descendant could not be told. Returns false if there is no more. */
bool view_failure(char text[VIEW_FAILURE_MAX]);

/* For how many seconds so far some process in the view has been waiting for the master's files. */
double view_waited(void);
