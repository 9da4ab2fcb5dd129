/* A call goes to the ghost behind all the output that came before it, and its answer comes back.
   The ghost never waits for a lock, so one that is taken is asked for again. */
#include "calls.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "handed.h"
#include "keeper_call.h"
#include "socket_calls.h"
#include "stand_ins.h"
#include "waiting.h"

static const double SHORTEST_REST = 0.002, LONGEST_REST = 0.1;

/* Only output to a file holds a program up through an outage. A pipe's reader may be late anyway. */
static const double PIPE_PATIENCE = 1;

struct caller {
    struct caller *next;
    int fd;
    short events;
    enum { CONNECTED, APPENDING, CATCHING_UP, ASKED, RESTING, ANSWERED } state;
    bool gives_up;
    struct keeper_call call;
    struct stream *stream; /* That is locked, or appended to. */
    char *bytes;
    size_t received;
    int64_t number;
    double rest, rests_until;
};

static const struct hook_environment *hook;
static struct caller *callers;
static int64_t asked, answered;
static double silent_since;

void calls_prepare(const struct hook_environment *programs_hook) { hook = programs_hook; }

void calls_on_signal(int number) {
    int fd = hook ? keeper_call_accept(hook, number) : -1;
    if (fd < 0)
        return;
    struct caller *caller = reallocate(NULL, sizeof *caller);
    *caller = (struct caller){.next = callers, .fd = fd, .rest = SHORTEST_REST};
    callers = caller;
}

static void answer(struct caller *caller, int error) {
    caller->call.error = error;
    caller->state = ANSWERED;
}

static void receive(struct caller *caller) {
    int filter;
    struct keeper_call *call = &caller->call;
    bool is_whole = handed_receive(caller->fd, call, sizeof *call, &filter, 1) == sizeof *call;
    if (filter >= 0)
        socket_calls_adopt(filter);
    caller->stream = call->kind == CALL_FLUSH ? NULL : stand_ins_find(call->inode);
    if (!is_whole || call->kind >= CALL_FILTER || (call->kind != CALL_FLUSH && !caller->stream))
        return answer(caller, ENOLCK);
    caller->state = call->kind == CALL_APPEND ? APPENDING : CATCHING_UP;
    if (call->kind != CALL_APPEND)
        stand_ins_catch_up();
    else if (call->command > 0 && call->command <= KEEPER_APPEND_MAX)
        caller->bytes = reallocate(NULL, call->command);
    else
        answer(caller, EINVAL);
}

static bool lacks_bytes(const struct caller *caller) {
    return caller->state == APPENDING && caller->received < (size_t)caller->call.command;
}

/* The caller waits for credit, as it would for room in the pipe. */
static void append(struct caller *caller) {
    for (ssize_t length; lacks_bytes(caller); caller->received += length) {
        length = recv(caller->fd, caller->bytes + caller->received, caller->call.command - caller->received, 0);
        if (length < 0 && errno == EAGAIN)
            return;
        if (length <= 0)
            return answer(caller, EIO);
    }
    if (caller->stream->closed) {
        answer(caller, EPIPE);
    } else if (stream_credit(caller->stream)) {
        appends_send_write(caller->stream, caller->bytes, caller->received);
        answer(caller, 0);
    }
}

static void ask(struct caller *caller) {
    silent_since = asked == answered ? monotonic_seconds() : silent_since;
    caller->number = ++asked;
    caller->state = ASKED;
    stand_ins_note_asked();
    int stream = caller->stream ? caller->stream->index : 0;
    channel_send(MESSAGE_CALL, stream, asked, &caller->call, sizeof caller->call);
}

void calls_on_answer(const struct message *message) {
    struct keeper_call result;
    if (message->length != sizeof result)
        return;
    memcpy(&result, message->data, sizeof result);
    silent_since = monotonic_seconds();
    if ((answered = message->value) == asked)
        stand_ins_note_written();
    for (struct caller *caller = callers; caller; caller = caller->next) {
        if (caller->state != ASKED || caller->number != message->value)
            continue;
        if (caller->call.waits && (result.error == EAGAIN || result.error == EACCES)) {
            caller->state = RESTING;
            caller->rests_until = silent_since + caller->rest;
            caller->rest = 2 * caller->rest < LONGEST_REST ? 2 * caller->rest : LONGEST_REST;
        } else {
            caller->call.lock = result.lock;
            answer(caller, result.error);
        }
    }
}

static bool is_past(double time) {
    double left = time - monotonic_seconds();
    wait_at_most(left > 0 ? left : 1);
    return left <= 0;
}

static bool needs_ghost(const struct caller *caller) {
    if (caller->stream)
        return !caller->stream->closed;
    enum unwritten unwritten = stand_ins_unwritten();
    return unwritten == UNWRITTEN_FILE ||
           (unwritten == UNWRITTEN_PIPE && (asked == answered || !is_past(silent_since + PIPE_PATIENCE)));
}

static void advance(struct caller *caller) {
    if (caller->state == CATCHING_UP && !stand_ins_have_caught_up())
        return;
    if (!needs_ghost(caller)) {
        caller->call.lock.l_type = F_UNLCK;
        answer(caller, 0);
    } else if (caller->state == RESTING && caller->gives_up) {
        answer(caller, EINTR);
    } else if (caller->state == CATCHING_UP || (caller->state == RESTING && is_past(caller->rests_until))) {
        ask(caller);
        wait_at_most(PIPE_PATIENCE);
    }
}

void calls_serve(void) {
    for (struct caller **at = &callers, *caller; (caller = *at);) {
        if (caller->events && caller->state == CONNECTED)
            receive(caller);
        else if (!lacks_bytes(caller))
            caller->gives_up |= caller->events != 0;
        if (caller->state == APPENDING)
            append(caller);
        else if (caller->state != CONNECTED && caller->state != ANSWERED)
            advance(caller);
        if (caller->state != ANSWERED) {
            if (!caller->gives_up)
                wait_for(caller->fd, POLLIN, &caller->events);
            at = &caller->next;
            continue;
        }
        stand_ins_unmark();
        send(caller->fd, &caller->call, sizeof caller->call, MSG_NOSIGNAL);
        close(caller->fd);
        *at = caller->next;
        free(caller->bytes);
        free(caller);
    }
}
