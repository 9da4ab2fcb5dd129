/* What a ghost and its keeper say to each other over their channel. Both have one architecture.

   Each flag is a bit-field, since a plain bool has values that must not be read. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>
#include <termios.h>

#include "identity.h"
#include "scheduling.h"

enum message_type {
    /* From the ghost, before the program starts. The first five are bytes, in any number of parts.
     */
    MESSAGE_PROGRAM,
    MESSAGE_ARGUMENTS,
    MESSAGE_ENVIRONMENT,
    MESSAGE_RULES,      /* The attempt and the table's name, each with a NUL; then the table. */
    MESSAGE_ORIGIN,     /* The directory of the ghost's agent. */
    MESSAGE_PATH_CHECK,    /* struct path_check, the path, the real path. value: 1 if any will do. */
    MESSAGE_DESCRIPTOR, /* struct descriptor, a file's path, its margins. Opens the next stream. */
    MESSAGE_NUMBER,     /* value: a descriptor number that the stream has in the program. */
    MESSAGE_START,      /* struct context. */

    /* The keeper asks about a path, and the ghost answers with its digest, or with nothing. */
    MESSAGE_DIGEST, /* value: the keeper's number for the question. */

    /* From the keeper. */
    MESSAGE_REFUSED, /* The reason why nothing ran. value: the exit status that it deserves. */
    MESSAGE_STARTED,
    MESSAGE_STOPPED, /* The signal, as a byte. value: the CONTs that the keeper had got. */
    MESSAGE_CONTINUED, /* It goes on, or has ended. The ghost answers in kind. value: its stops. */
    MESSAGE_MEASURED,  /* struct measurement. */
    MESSAGE_ENDED,   /* struct ending. All that the program wrote has been sent. */
    MESSAGE_TRACE,   /* Whole lines about the program's children. */
    MESSAGE_FAILURE, /* What went wrong in its view, as a line. value: 1 if it has been killed. */
    MESSAGE_WARNING, /* A line for the user. */
    MESSAGE_EMPTIED, /* Its last descendant has ended as well. */

    /* From the ghost a signal for the program; from the keeper, for the program's parent. */
    MESSAGE_SIGNAL,
    MESSAGE_GROUP_SIGNAL, /* The sender is known to have meant the process group, in both cases, */
    MESSAGE_SOLE_SIGNAL,  /* or the program alone. */
    MESSAGE_OUTSIDE_SIGNAL, /* Its sender is none of the job's, so nobody knows. */

    MESSAGE_CALL,    /* struct keeper_call, and the ghost's answer in kind. value: its number. */
    MESSAGE_FLUSHED, /* The answer to a call that took no lock, and so tells of no change. */

    /* About one stream. */
    MESSAGE_DATA,     /* value: enum data_end. */
    MESSAGE_EOF,      /* The writers have gone. value: 1 if by a shutdown of their socket. */
    MESSAGE_CLOSED,   /* The readers have gone. */
    MESSAGE_TAKEN,    /* value: bytes that have been consumed, so that as many more may be sent. */
    MESSAGE_RECALL,   /* Unread input is taken back; the keeper answers in kind when it is. */
    MESSAGE_WANTED,   /* The keeper asks for a file's content, a typed line, or all its credit. */
    MESSAGE_SOLE_READER,   /* value: the pid of the ghost that alone reads this pipe. */
    MESSAGE_PATCH,    /* Bytes of a file. value: their offset. */
    MESSAGE_TRUNCATE, /* value: the file's length. */
    MESSAGE_SEEK,     /* value: the file's offset. */
    MESSAGE_RESERVE,  /* value: how many of the next bytes no other writer's may come between. */
    MESSAGE_UNCARRIED, /* It has written between a file's margins, sent an open file, or left keys. */
    MESSAGE_TYPED,    /* Input waits at the terminal. */
    MESSAGE_MODES,    /* struct termios, as the program has set it. */
    MESSAGE_RESIZE,   /* struct winsize. */
};

/* Whether a program could learn from it that another has changed a file. */
static inline bool message_is_telling(int type) {
    return type != MESSAGE_TAKEN && type != MESSAGE_STARTED && type != MESSAGE_TRACE &&
           type != MESSAGE_MEASURED && type != MESSAGE_FLUSHED;
}

enum { STREAM_WINDOW = 1 << 20, STREAMS_MAX = 4096 };

/* How much output may be under way. It starts small, so that a program whose reader leaves early
   is still writing then, and gets its SIGPIPE as it would through one pipe. */
static inline int64_t output_window(int64_t taken) {
    int64_t window = (16 << 10) + taken / 4;
    return window < STREAM_WINDOW ? window : STREAM_WINDOW;
}

/* A path that the program is likely to use, and what the ghost finds there. */
struct path_check {
    struct identity identity;
    uint32_t role;
    uint32_t writable;
    int64_t modified; /* In seconds. */
};

enum path_role {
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
    STREAM_DEVICE, /* /dev/null and its kin, or a view's socket for rings: the node has its own. */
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
    bool broken : 1; /* An output whose reader has already gone. */
    bool alone : 1; /* Nobody else writes through this file's offset, so it may be opened afresh. */
    bool read_back : 1; /* The program may read what is already in the file. */
    bool is_paired : 1; /* It is one direction of a socket pair's end. */
    bool is_private : 1; /* An input that nobody else will read, so what is sent is consumed. */
    uint32_t answers; /* For such an output: the index of the input. */
    uint32_t head_margin, tail_margin; /* Their lengths: see keeper/margins.h. */
    struct termios modes;
    uint16_t rows, columns;
};

struct context {
    bool by_hand : 1; /* `ghost --on`: the program is searched for, and cannot stay. */
    bool interactive : 1; /* `--terminal`: the node's terminal edits and echoes. */
    bool leads_group : 1;
    bool may_repeat : 1; /* All that it reads and writes in a pipe must pass its ghost. */
    bool awaits_repair : 1; /* Any failure may be followed by another run. */
    int32_t ghost; /* Its pid. */
    uint32_t umask;
    struct scheduling scheduling;
    uint64_t ignored, blocked; /* Bit N - 1 stands for signal N. */
    struct {
        uint64_t soft, hard;
    } limits[RLIMIT_RTTIME + 1];
};

struct ending {
    int32_t wait_status;
    bool descendants : 1; /* Some live on, and may use the streams. */
    bool failed : 1; /* Another run may follow, so none lives on. */
    bool out_of_memory : 1;
    uint64_t survived;   /* The signals from the ghost that reached it and did not kill it. */
    int64_t user_microseconds, system_microseconds, peak_kilobytes;
};

/* Who sends one of these wants the program to end, however it does that. */
#define SIGNALS_THAT_END \
    (signal_bit(SIGHUP) | signal_bit(SIGINT) | signal_bit(SIGQUIT) | signal_bit(SIGTERM))

/* The signals that stop a process unless it handles them. */
static inline bool signal_asks_to_stop(int signal) {
    return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU;
}

static inline uint64_t signal_bit(int signal) { return (uint64_t)1 << (signal - 1); }
