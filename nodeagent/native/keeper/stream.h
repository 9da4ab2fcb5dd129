/* The keeper's end of each thing that the program inherits through one or more descriptors. */
#pragma once

#include <sys/types.h>

#include "channel.h"
#include "messages.h"
#include "sink.h"

struct stream {
    int index;
    struct descriptor descriptor;
    char *path, *margins;
    int *numbers;
    size_t count;
    const struct stream_class *class;
    int theirs; /* What the program gets. */
    int ours;   /* What the keeper reads, writes or asks. */
    bool closed;
    short events; /* Found by the last wait. */

    struct sink sink; /* What the program may read; for an appended file, what is held back. */
    int64_t reported; /* How much of that the ghost knows to be consumed. */
    int unread_fd;        /* Its FIONREAD is what the program has yet to read. */
    double report_by;
    bool at_eof;
    bool awaited; /* The program cannot start until the EOF has come. */

    int64_t sent, taken; /* What the program wrote, and how much of it the ghost has passed on. */
    double whole_by;     /* If no more comes until then, the last write is taken to be complete. */
    size_t pages_read;   /* From an appended file's pipe, since it was last empty. */
    int64_t due;         /* How much of it precedes the program's end. */
    struct {
        bool is_marked, is_busy;
        int64_t asked, written; /* Of `sent`. */
    } stand_in;
    struct replica *replica;
    struct socket_pair *pair;
    int local_pipe; /* A socket of local_pipe.c, or the pipe that came through it; else -1. */
};

struct stream_class {
    /* Makes `theirs` and `ours`. Returns false, with errno set, if it cannot. */
    bool (*open)(struct stream *);
    /* Does the I/O that is possible now, and says what it waits for. */
    void (*pump)(struct stream *);
    void (*on_message)(struct stream *, const struct message *);
    /* The program has ended. Sends on all that it did, and returns true once that is done.
       `first` is set on the first of these calls. */
    bool (*settle)(struct stream *, bool first);
};

extern const struct stream_class INPUT_CLASS, OUTPUT_CLASS, DUPLEX_CLASS, FILE_CLASS, REPLICA_CLASS,
    TERMINAL_CLASS;
extern struct stream *streams;
extern size_t stream_count;

/* Takes a message that describes a stream or belongs to one. */
void streams_on_message(const struct message *message);

/* Opens them all, or refuses the launch. */
void streams_open(void);
bool streams_awaited(void);
bool streams_take_input(void);

/* The program has its descriptors, so the keeper's copies must go. */
void streams_hand_over(void);

void streams_pump(void);
bool streams_settle(bool first);
void streams_close(void);
void stream_close(struct stream *stream);

/* The bytes that the next message may carry. */
static inline ssize_t stream_credit(const struct stream *stream) {
    int64_t credit = output_window(stream->taken) - (stream->sent - stream->taken);
    return credit < 0 ? 0 : credit < CHUNK ? credit : CHUNK;
}

/* Sends bytes that the program wrote. */
void stream_send(struct stream *stream, int type, int64_t value, const char *data, size_t length);

/* Send what the program has written by now. A replica goes on with that as it gets credit. */
void output_catch_up(struct stream *stream);
void replica_catch_up(struct stream *stream);
bool replica_is_behind(const struct stream *stream);

/* Makes an output the very file that the ghost appends to, if that is safe. */
bool file_open_appended(struct stream *stream);

/* For either direction of a socket pair. It is open unless the program has closed its end. */
bool socket_pair_open(struct stream *stream);
bool socket_pair_is_open(const struct stream *stream);
int64_t socket_pair_unread(const struct stream *input);
void socket_pair_shut(const struct stream *stream);

/* For an input: lets a writer's keeper call. At the EOF: whether one has left its pipe. */
void local_pipe_listen(struct stream *stream);
bool local_pipe_carry_on(struct stream *stream);

/* For an output: calls the reader's keeper, if it is on this node. Once the ghost has written all
   that was sent: gives that keeper the pipe. */
void local_pipe_call(struct stream *stream, int reader);
void local_pipe_hand_over(struct stream *stream);

void local_pipe_close(struct stream *stream);

/* For the program, between vfork and exec. */
void terminal_enter(void);

/* The program has stopped for touching its terminal. Returns false if that was not the reason. */
bool terminal_on_stop(int signal);

/* Tells the ghost of the writes that the view has failed to make, or that have stayed on this node. */
void streams_report_lost_writes(void);

/* appends.c. The first reads about `most` bytes, and returns how many. */
size_t appends_send(struct stream *stream, size_t most);
void appends_send_write(struct stream *stream, const char *bytes, size_t length); /* That passed the pipe by. */
void appends_pump(struct stream *stream);
void appends_send_rest(struct stream *stream); /* The program is in no write now. */
