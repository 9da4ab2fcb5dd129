/* A pipe or a socket that the program may read.

   The ghost only peeks, and consumes what the keeper reports as read. So input that the program
   leaves is still there for the next reader. Ghosts take turns (turn.h). If a process that stays
   has taken what the program read too, the job fails (offered.h).

   With --own-input the pipe is simply read, which spares a report for each of a view's requests. */
#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "pipe_pages.h"
#include "program.h"
#include "socket_bytes.h"
#include "replay.h"
#include "stream.h"
#include "waiting.h"

enum { HUNG_UP = POLLHUP | POLLRDHUP | POLLERR };
static const double QUICKEST_LOOK = 0.06, SLOWEST_LOOK = 1;

static int copies[2] = {-1, -1}, nowhere = -1;

static void prepare(void) {
    if (nowhere >= 0)
        return;
    nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (nowhere < 0 || pipe2(copies, O_CLOEXEC | O_NONBLOCK) < 0)
        program_die("its ghost cannot open a pipe; raise `ulimit -n`");
}

static bool is_socket(const struct stream *stream) {
    return S_ISSOCK(stream->descriptor.identity.mode);
}

/* Reads into channel_scratch. A read of the user's pipe could block. */
static ssize_t look(struct stream *stream, size_t most, bool consumes) {
    int fd = *stream->numbers;
    most = most < CHUNK ? most : CHUNK;
    if (is_socket(stream)) {
        bool had_files = false;
        ssize_t length = socket_bytes(fd, channel_scratch, most, consumes ? 0 : MSG_PEEK, &had_files);
        if (had_files && consumes)
            stream_fail(stream, PASSES_FILES);
        return length;
    }
    ssize_t length = consumes ? splice(fd, NULL, copies[1], NULL, most, SPLICE_F_NONBLOCK)
                              : tee(fd, copies[1], most, SPLICE_F_NONBLOCK);
    return length > 0 ? read(copies[0], channel_scratch, length) : length;
}

static bool is_written_too(const struct stream *input) {
    for (const struct stream *other = streams; other < streams + stream_count; other++)
        if (other->sink.fd >= 0 && !is_socket(other) &&
            identity_one_kernel(&other->descriptor.identity, &input->descriptor.identity))
            return true;
    return false;
}

static void discard(struct stream *stream, int64_t count) {
    bool same = true;
    for (ssize_t done; count > 0; count -= done) {
        done = stream->unread.untracked && !is_socket(stream)
                   ? splice(*stream->numbers, NULL, nowhere, NULL, count, SPLICE_F_NONBLOCK)
                   : look(stream, count, true);
        if (done <= 0)
            break;
        same &= offered_begins_with(&stream->unread, channel_scratch, done);
        replay_keep_input(stream, channel_scratch, done);
        offered_drop(&stream->unread, done);
    }
    if (same && count && is_written_too(stream) && offered_is_uniform(&stream->unread, count))
        stream->owed += count;
    else if (!same || count)
        stream_fail(stream, "is a pipe that another process read at the same time, "
                            "so both got the same input");
    offered_drop(&stream->unread, count);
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

static void send_data(struct stream *stream, const char *data, size_t length, enum data_end end) {
    offered_add(&stream->unread, data, length);
    channel_send(MESSAGE_DATA, stream->index, end, data, length);
    stream->sent += length;
    stream->offered = monotonic_seconds();
}

static void send_pages(void *stream, const char *bytes, size_t length) {
    send_data(stream, bytes, length, DATA_PAGES);
}

/* Both kinds show their bytes from the first, and the keeper already has `ahead` of them. */
static void peek(struct stream *stream, int64_t ahead) {
    if (is_socket(stream)) {
        ssize_t length = look(stream, CHUNK, false);
        if (length > ahead)
            send_data(stream, channel_scratch + ahead, length - ahead, DATA_WHOLE);
        return;
    }
    prepare();
    ssize_t left = tee(*stream->numbers, copies[1], STREAM_WINDOW, SPLICE_F_NONBLOCK);
    if (left > 0 && ahead)
        left -= splice(copies[0], NULL, nowhere, NULL, ahead, SPLICE_F_NONBLOCK);
    for (size_t length = 1; left > 0 && length; left -= length)
        length = pipe_pages_read(copies[0], left, send_pages, stream);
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

static bool is_stale(struct stream *stream) {
    int64_t ahead = stream->sent - stream->taken;
    if (unread(*stream->numbers) < ahead)
        return true;
    ssize_t length = look(stream, ahead < PIPE_BUF ? ahead : PIPE_BUF, false);
    return length <= 0 || !offered_begins_with(&stream->unread, channel_scratch, length);
}

/* Nothing tells of the reads of a process that stays, so the pipe is looked at now and then. */
static void recall_if_stale(struct stream *stream) {
    if (stream->recalling || stream->sent == stream->taken || stream->unread.untracked)
        return;
    double age = monotonic_seconds() - stream->offered, pause = QUICKEST_LOOK + age / 16;
    if (age > QUICKEST_LOOK / 2 && is_stale(stream))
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

/* Until the program has started another keeper may be needed, and so nothing is consumed. */
static void pump_private(struct stream *stream) {
    int fd = *stream->numbers;
    ssize_t length = stream->events ? read(fd, channel_scratch, CHUNK) : -1;
    stream->events = 0;
    if (length == 0) {
        stream->at_eof = true;
        channel_tell(MESSAGE_EOF, stream->index, 0);
    } else if (length > 0) {
        channel_send(MESSAGE_DATA, stream->index, DATA_WHOLE, channel_scratch, length);
        if (stream->sent < BUSY_STREAM && stream->sent + length >= BUSY_STREAM)
            fcntl(fd, F_SETPIPE_SZ, STREAM_WINDOW);
        stream->sent += length;
    }
    if (program.started && !stream->at_eof && stream->sent - stream->taken < STREAM_WINDOW)
        wait_for(fd, POLLIN, &stream->events);
}

static void pump(struct stream *stream) {
    if (stream->descriptor.is_private)
        return pump_private(stream);
    yield_if_due(stream);
    bool had_turn = stream->turn.state == TURN_HELD;
    if (!stream->recalling && !stream->at_eof)
        offer(stream);
    if (!had_turn)
        yield_if_due(stream);
    recall_if_stale(stream);
}

/* No more than the pipe holds can be on its way, so its size sets the speed. */
static void speed_up(struct stream *stream) {
    int fd = *stream->numbers;
    char name[5] = "";
    if (copies[1] >= 0 && fcntl(copies[1], F_SETPIPE_SZ, STREAM_WINDOW) > 0)
        fcntl(fd, F_SETPIPE_SZ, STREAM_WINDOW);
    bool is_nameless = readlink(proc_fd_path(fd), name, sizeof name) > 0 && *name != '/';
    if (is_nameless && !program.context.may_repeat && sole_holder(fd)) {
        offered_drop(&stream->unread, SIZE_MAX);
        stream->unread.untracked = true;
    }
}

static void on_message(struct stream *stream, const struct message *message) {
    if (message->type == MESSAGE_RECALL) {
        stream->sent = stream->taken;
        offered_drop(&stream->unread, SIZE_MAX);
        stream->recalling = stream->at_eof = false;
        stream->sending = true;
        yield(stream);
    }
    if (message->type == MESSAGE_CLOSED)
        stream_close(stream);
    if (message->type != MESSAGE_TAKEN)
        return;
    if (stream->descriptor.is_private) {
        stream->taken += message->value;
        return;
    }
    discard(stream, message->value);
    bool was_busy = stream->taken >= BUSY_STREAM;
    stream->taken += message->value;
    stream->sending = stream->turn_used = true;
    if (!was_busy && stream->taken >= BUSY_STREAM)
        speed_up(stream);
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
