/* A pipe or a socket that the program may read.

   The ghost only peeks, and consumes what the keeper reports as read. So input that the program
   leaves is still there for the next reader. */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "errand.h"
#include "stream.h"
#include "trace.h"
#include "waiting.h"

enum { HUNG_UP = POLLHUP | POLLRDHUP | POLLERR };
static const double QUICKEST_LOOK = 0.06, SLOWEST_LOOK = 1;

static int copies[2] = {-1, -1}, nowhere = -1;

static void prepare(void) {
    if (nowhere >= 0)
        return;
    nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (nowhere < 0 || pipe2(copies, O_CLOEXEC | O_NONBLOCK) < 0)
        errand_fail("its ghost cannot open a pipe; raise `ulimit -n`");
}

static void discard(struct stream *stream, int64_t count) {
    int fd = *stream->numbers;
    for (ssize_t done = 1; count > 0 && done > 0; count -= done > 0 ? done : 0)
        done = S_ISSOCK(stream->descriptor.identity.mode)
                   ? recv(fd, channel_scratch, count < CHUNK ? count : CHUNK, MSG_DONTWAIT)
                   : splice(fd, NULL, nowhere, NULL, count, SPLICE_F_NONBLOCK);
    stream->owed += count;
}

size_t input_repay(const struct stream *output, size_t length) {
    const struct identity *pipe = &output->descriptor.identity;
    for (struct stream *input = streams; input < streams + stream_count; input++) {
        if (input->owed && S_ISFIFO(pipe->mode) &&
            identity_one_kernel(pipe, &input->descriptor.identity)) {
            size_t repaid = (int64_t)length < input->owed ? length : (size_t)input->owed;
            input->owed -= repaid;
            return repaid;
        }
    }
    return 0;
}

static void send_data(struct stream *stream, const char *data, size_t length) {
    channel_send(MESSAGE_DATA, stream->index, 0, data, length);
    stream->sent += length;
    stream->offered = monotonic_seconds();
}

/* Both kinds show their bytes from the first, and the keeper already has `ahead` of them. */
static void peek(struct stream *stream, int64_t ahead) {
    int fd = *stream->numbers;
    if (S_ISSOCK(stream->descriptor.identity.mode)) {
        ssize_t length = recv(fd, channel_scratch, CHUNK, MSG_PEEK | MSG_DONTWAIT);
        if (length > ahead)
            send_data(stream, channel_scratch + ahead, length - ahead);
        return;
    }
    prepare();
    if (tee(fd, copies[1], STREAM_WINDOW, SPLICE_F_NONBLOCK) <= 0)
        return;
    if (ahead)
        splice(copies[0], NULL, nowhere, NULL, ahead, SPLICE_F_NONBLOCK);
    for (ssize_t length = CHUNK; length == CHUNK;)
        if ((length = read(copies[0], channel_scratch, CHUNK)) > 0)
            send_data(stream, channel_scratch, length);
}

static void yield(struct stream *stream) {
    turn_yield(&stream->turn, stream->turn_used);
    stream->turn_used = false;
}

/* What the program has not read must be taken from it before another may have it. */
static void recall(struct stream *stream) {
    channel_tell(MESSAGE_RECALL, stream->index, 0);
    stream->recalling = true;
}

/* A process that stays takes no turns, and nothing tells of its reads but a pipe that shrinks. */
static void recall_if_stale(struct stream *stream) {
    int waiting;
    if (stream->recalling || stream->sent == stream->taken)
        return;
    double age = monotonic_seconds() - stream->offered, pause = QUICKEST_LOOK + age / 16;
    if (age > QUICKEST_LOOK / 2 && ioctl(*stream->numbers, FIONREAD, &waiting) == 0 &&
        waiting < stream->sent - stream->taken)
        recall(stream);
    else
        wait_at_most(pause < SLOWEST_LOOK ? pause : SLOWEST_LOOK);
}

static void yield_if_due(struct stream *stream) {
    if (stream->recalling || !turn_is_due(&stream->turn))
        return;
    if (stream->sent == stream->taken)
        yield(stream);
    else
        recall(stream);
}

static void offer(struct stream *stream) {
    int fd = *stream->numbers, waiting = 0;
    bool hung_up = stream->events & HUNG_UP;
    if (stream->events || stream->sending) {
        if (ioctl(fd, FIONREAD, &waiting) == 0 && waiting > stream->sent - stream->taken) {
            stream->sending = true;
            if (!turn_take(&stream->turn, &stream->descriptor.identity))
                return;
            peek(stream, stream->sent - stream->taken);
        }
        stream->at_eof = hung_up && waiting <= stream->sent - stream->taken;
        if (stream->at_eof)
            channel_tell(MESSAGE_EOF, stream->index, 0);
    }
    stream->sending = false;
    /* While bytes lie unconsumed it always polls as readable. The keeper's report wakes us then. */
    if (!hung_up)
        wait_for(fd, POLLRDHUP | (stream->sent == stream->taken ? POLLIN : 0), &stream->events);
}

static void pump(struct stream *stream) {
    yield_if_due(stream);
    bool had_turn = stream->turn.state == TURN_HELD;
    if (!stream->recalling && !stream->at_eof)
        offer(stream);
    if (!had_turn)
        yield_if_due(stream);
    recall_if_stale(stream);
}

static void on_message(struct stream *stream, const struct message *message) {
    if (message->type == MESSAGE_RECALL) {
        stream->sent = stream->taken;
        stream->recalling = stream->at_eof = false;
        stream->sending = true;
        yield(stream);
    }
    if (message->type == MESSAGE_CLOSED)
        stream_close(stream);
    if (message->type != MESSAGE_TAKEN)
        return;
    if (errand.whole_job && !stream->taken && message->value)
        trace_input(errand.trace, true);
    discard(stream, message->value);
    bool was_busy = stream->taken >= BUSY_STREAM;
    stream->taken += message->value;
    stream->sending = stream->turn_used = true;
    /* No more than the pipe holds can be on its way, so its size sets the speed. */
    if (!was_busy && stream->taken >= BUSY_STREAM && copies[1] >= 0 &&
        fcntl(copies[1], F_SETPIPE_SZ, STREAM_WINDOW) > 0)
        fcntl(*stream->numbers, F_SETPIPE_SZ, STREAM_WINDOW);
}

const struct stream_class INPUT_CLASS = {pump, on_message};

static void pump_both(struct stream *stream) {
    OUTPUT_CLASS.pump(stream);
    if (!stream->closed)
        pump(stream);
}

static void on_either_message(struct stream *stream, const struct message *message) {
    OUTPUT_CLASS.on_message(stream, message);
    on_message(stream, message);
}

const struct stream_class DUPLEX_CLASS = {pump_both, on_either_message};
