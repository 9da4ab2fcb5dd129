/* What a ghost and its keeper say to each other over their channel. Both have one architecture. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>
#include <termios.h>

#include "identity.h"

enum message_type {
    /* From the ghost, before the program starts. The first five are bytes, in any number of parts.
     */
    MESSAGE_PROGRAM,
    MESSAGE_ARGUMENTS,
    MESSAGE_ENVIRONMENT,
    MESSAGE_RULES,      /* The attempt and the table's name, each with a NUL; then the table. */
    MESSAGE_ORIGIN,     /* The directory of the ghost's agent. */
    MESSAGE_WITNESS,    /* struct witness, the path, the real path. value: 1 if any will do. */
    MESSAGE_DESCRIPTOR, /* struct descriptor, then a file's path. Opens the next stream. */
    MESSAGE_NUMBER,     /* value: a descriptor number that the stream has in the program. */
    MESSAGE_START,      /* struct context. */

    /* From the keeper. */
    MESSAGE_REFUSED, /* The reason why nothing ran. value: the exit status that it deserves. */
    MESSAGE_STARTED,
    MESSAGE_STOPPED, /* The program stopped itself. value: the CONTs that the keeper had got. */
    MESSAGE_ENDED,   /* struct ending. All that the program wrote has been sent. */
    MESSAGE_TRACE,   /* Whole lines about the program's children. */
    MESSAGE_EMPTIED, /* Its last descendant has ended as well. */

    /* From the ghost a signal for the program; from the keeper, for the program's parent. */
    MESSAGE_SIGNAL,
    MESSAGE_GROUP_SIGNAL, /* The sender is known to have meant the process group, */
    MESSAGE_SOLE_SIGNAL,  /* or the program alone. */

    /* About one stream. */
    MESSAGE_DATA,     /* value: 1 if it may end in the middle of one of the program's writes. */
    MESSAGE_EOF,      /* The writers have gone. */
    MESSAGE_CLOSED,   /* The readers have gone. */
    MESSAGE_TAKEN,    /* value: bytes that have been consumed, so that as many more may be sent. */
    MESSAGE_RECALL,   /* Unread input is taken back; the keeper answers in kind when it is. */
    MESSAGE_WANTED,   /* The keeper asks for a file's content, typed input, or all its credit. */
    MESSAGE_PAIRED,   /* value: the pid of the ghost that alone reads this pipe. */
    MESSAGE_PATCH,    /* Bytes of a file. value: their offset. */
    MESSAGE_TRUNCATE, /* value: the file's length. */
    MESSAGE_SEEK,     /* value: the file's offset. */
    MESSAGE_TYPED,    /* Input waits at the terminal. */
    MESSAGE_MODES,    /* struct termios, as the program has set it. */
    MESSAGE_RESIZE,   /* struct winsize. */
};

enum { STREAM_WINDOW = 1 << 20, STREAMS_MAX = 4096 };

/* How much output may be under way. It starts small, so that a program whose reader leaves early
   is still writing then, and gets its SIGPIPE as it would through one pipe. */
static inline int64_t output_window(int64_t taken) {
    int64_t window = (16 << 10) + taken / 4;
    return window < STREAM_WINDOW ? window : STREAM_WINDOW;
}

/* A path that the program is likely to use, and what the ghost finds there. */
struct witness {
    struct identity identity;
    uint32_t role;
    uint32_t writable;
};

enum role {
    ROLE_DIRECTORY,
    ROLE_PROGRAM,
    ROLE_INTERPRETER,
    ROLE_LIBRARY,
    ROLE_INSTALLED_LIBRARY, /* Any version will do. */
    ROLE_ARGUMENT,
    ROLE_VARIABLE,
    ROLES,
};

enum stream_kind {
    STREAM_DEVICE, /* /dev/null and its kin: the node has its own. */
    STREAM_INPUT,
    STREAM_OUTPUT,
    STREAM_DUPLEX, /* A named pipe that is open both ways, as scripts use for a semaphore. */
    STREAM_FILE,
    STREAM_TERMINAL,
    STREAM_KINDS,
};

struct descriptor {
    uint32_t kind;
    int32_t flags; /* From F_GETFL. */
    struct identity identity;
    int64_t offset;
    bool broken;    /* An output whose reader has already gone. */
    bool alone;     /* Nobody else needs this file's offset, so it may be opened afresh. */
    bool read_back; /* The program may read what is already in the file. */
    struct termios modes;
    uint16_t rows, columns;
};

struct context {
    bool by_hand;     /* `ghost --on`: the program is searched for, and cannot stay. */
    bool interactive; /* `--terminal`: the node's terminal edits and echoes. */
    bool leads_group;
    int32_t ghost; /* Its pid. */
    uint32_t umask;
    uint64_t ignored, blocked; /* Bit N - 1 stands for signal N. */
    struct {
        uint64_t soft, hard;
    } limits[RLIMIT_RTTIME + 1];
};

struct ending {
    int32_t wait_status;
    int32_t descendants; /* Some live on, and may use the streams. */
    uint64_t survived;   /* The signals from the ghost that reached it and did not kill it. */
    int64_t user_microseconds, system_microseconds, peak_kilobytes;
};

static inline uint64_t signal_bit(int signal) { return (uint64_t)1 << (signal - 1); }
