/* The ghost's end of each thing that the program inherits through one or more descriptors. */
#pragma once

#include "channel.h"
#include "conversation.h"
#include "sink.h"
#include "turn.h"

struct stream {
    int index;
    struct descriptor descriptor;
    int *numbers; /* The user's descriptors. */
    size_t count;
    bool closed;
    short events; /* Found by the last wait. */

    struct sink sink; /* What the program wrote. */
    int64_t credited; /* How much of that the keeper knows to be written. */
    int64_t due;      /* How much of it precedes the program's end. */
    bool at_eof;
    int64_t searched; /* How much had been written at the last search for its reader. */
    bool flushing;    /* The keeper waits until all is written. */

    int64_t sent, taken; /* What the program may read, and how much of it has been consumed. */
    bool sending;
    int64_t owed; /* What the program read after another process had taken it from the pipe. */
    struct turn turn;
    double offered; /* When the program was last sent input. */
    bool turn_used, recalling;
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

/* Sorts the inherited descriptors into streams, and describes them to the keeper. Returns why the
   program cannot move, or NULL. */
const char *streams_survey(void);

/* Closes the user's descriptors, so that the processes at their far ends notice. */
void stream_close(struct stream *stream);

/* A pipe that the program both reads and writes holds tokens, as make's jobserver does, and one
   that it was given twice must not go back. Returns how many of these written bytes to drop. */
size_t input_repay(const struct stream *output, size_t length);

/* Sets the sink up to write to what `fd` refers to. */
void output_open(struct stream *stream, int fd);

/* Whether a write has failed in a way that the program never saw. */
extern bool output_lost;
void output_fail(struct stream *stream, int error);

/* Whether no other process can write through the offset of this file while the ghost lives. */
bool sole_writer(int fd);

/* Tells the keeper if this output has become busy, and another ghost alone reads it. */
void pairing_consider(struct stream *stream);

/* Whether two descriptors share an offset; -1 if the kernel will not say. */
int same_description(int pid, int theirs, int ours);

void terminal_describe(struct stream *stream);
void terminal_resize(void);
