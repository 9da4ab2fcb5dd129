/* The ghost's end of each thing that the program inherits through one or more descriptors. */
#pragma once

#include "channel.h"
#include "messages.h"
#include "offered.h"
#include "sink.h"
#include "turn.h"

struct stream {
    int index;
    struct descriptor descriptor;
    int *numbers; /* The user's descriptors. */
    size_t count;
    bool closed;
    bool failed; /* The user has been told that it could not be carried truly. */
    short events; /* Found by the last wait. */

    struct sink sink; /* What the program wrote. */
    int64_t credited; /* How much of that the keeper knows to be written. */
    int64_t due;      /* How much of it precedes the program's end. */
    bool at_eof;
    bool shuts_down;  /* The program has shut its socket down, so its reader sees the end at once. */
    int64_t searched; /* How much had been written at the last search for its reader. */
    bool flushing;    /* The keeper waits until all is written. */

    int64_t sent, taken; /* What the program may read, and how much of it has been consumed. */
    bool sending;
    struct offered unread;
    int64_t owed; /* What the program read after another process had taken it from the pipe. */
    struct turn turn;
    double offered; /* When the program was last sent input. */
    bool turn_used, recalling;

    int64_t reserved_at, reserved; /* The part of a file that is set aside for what comes next. */
    struct stat copied;            /* The file as it was when it was copied, or last patched. */
};

struct stream_class {
    /* Does the I/O that is possible now, and says what it waits for. */
    void (*pump)(struct stream *);
    void (*on_message)(struct stream *, const struct message *);
};

extern const struct stream_class INPUT_CLASS, OUTPUT_CLASS, DUPLEX_CLASS, FILE_CLASS,
    TERMINAL_CLASS;
extern struct stream *streams;
extern size_t stream_count;

/* Sorts the inherited descriptors into streams, or notes an obstacle (control.h). */
void descriptors_find(void);

/* Whether this is one end of a pair of stream sockets, as socketpair() makes. */
bool is_socket_pair(int fd);

/* Describes the streams to a new keeper. */
void descriptors_send(void);

/* As in "1 (/home/ann/out)". Valid until the next call. */
const char *descriptor_name(int fd);

/* Closes the user's descriptors, so that the processes at their far ends notice. */
void stream_close(struct stream *stream);

/* Fails the program and its job, because what it read or wrote there is not what it would have on
   this host. `what` follows the descriptor's name. */
void stream_fail(struct stream *stream, const char *what);

#define PASSES_FILES "is a socket over which open files were sent, and they cannot reach another host"

/* A pipe that the program both reads and writes holds tokens, as make's jobserver does, and one
   that it was given twice must not go back. Returns how many of these written bytes to drop. */
size_t input_repay(const struct stream *output, size_t length);

/* Sets the sink up to write to what `fd` refers to. */
void output_open(struct stream *stream, int fd);

/* calls.c: for a MESSAGE_CALL. */
void calls_answer(const struct message *message);

/* Files come first, since a word in a pipe may send its reader to one of them. */
void streams_write_files(void);

/* Whether a write has failed in a way that the program never saw. */
extern bool output_lost;
void output_fail(struct stream *stream, int error);

/* Whether no other process can read or write through this open file while the ghost lives. */
bool sole_holder(int fd);

/* Reads the margins of a file (keeper/margins.h) into `bytes`, and returns their length. */
size_t file_read_margins(struct stream *stream, char *bytes);

/* Tells the keeper if this output has become busy, and another ghost alone reads it. */
void local_pipe_consider(struct stream *stream);

/* Whether two descriptors share an offset; -1 if the kernel will not say. */
int same_description(int pid, int theirs, int ours);

/* Opens /dev/tty, for a program that has the terminal at none of its descriptors; or -1. */
int terminal_open(void);
void terminal_describe(struct stream *stream);
void terminal_resize(void);
