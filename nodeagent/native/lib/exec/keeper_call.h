/* How a process below a moved program asks something of its keeper (keeper/calls.c).
 *
 * Few programs ever do, so the keeper has no socket for it. The caller listens on one in the
 * descendants' folder, and queues a signal with its number. One call and its answer pass there. */
#pragma once
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

#include "hook_environment.h"

enum { KEEPER_CALL_SIGNAL = 58, KEEPER_APPEND_MAX = 16 << 20, KEEPER_PACKET_MAX = 64 << 10 };

/* Before each of the first four, the ghost writes the output that is under way. */
enum call_kind {
    CALL_FLUSH,
    CALL_FLOCK,
    CALL_LOCK,
    CALL_TEST_LOCK,
    CALL_APPEND, /* Its bytes follow in packets. */
    CALL_FILTER, /* It comes with the descriptor of a socket filter, and has no answer. */
};

struct keeper_call {
    uint8_t kind, waits, is_of_description;
    int32_t command; /* For flock(), without LOCK_NB. For an append, its length. */
    int32_t error;   /* The answer. */
    int32_t fd;      /* The stand-in, by the caller's number for it, */
    uint64_t inode;  /* and by its inode. */
    struct flock lock;
};

/* What fcntl() asks with this command. Returns false if that is not about a lock. */
static inline bool keeper_call_of_fcntl(struct keeper_call *call, int command) {
    bool tests = command == F_GETLK || command == F_OFD_GETLK;
    bool waits = command == F_SETLKW || command == F_OFD_SETLKW;
    *call = (struct keeper_call){.kind = tests ? CALL_TEST_LOCK : CALL_LOCK, .waits = waits,
                                 .is_of_description = command >= F_OFD_GETLK};
    return tests || waits || command == F_SETLK || command == F_OFD_SETLK;
}

/* Returns the answer's error, or ENOLCK if there is no keeper to ask. */
int keeper_call(const struct hook_environment *hook, struct keeper_call *call);
int keeper_call_with_bytes(const struct hook_environment *hook, struct keeper_call *call,
                           const struct iovec *parts, int count);

/* Gives this process and its descendants a socket filter (socket_filter.h), if it can. */
void keeper_filter_sockets(const struct hook_environment *hook);

/* For the keeper: connects to the caller whose signal had this value. Returns -1 if it has gone. */
int keeper_call_accept(const struct hook_environment *hook, int number);
