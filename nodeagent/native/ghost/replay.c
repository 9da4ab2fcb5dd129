#include "replay.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "blake2b.h"
#include "program.h"
#include "scratch_file.h"
#include "waiting.h"

enum { INPUT_MAX = 64 << 20, MESSAGES_MAX = 1 << 20 };

/* A program's end closes its streams just before it is told. They must outlast that. */
static const double CLOSING_SECONDS = 1;

struct replay {
    int64_t first_offset, first_size;
    int64_t passed; /* Bytes that any run has consumed, or whose output has been passed on. */
    int64_t seen;   /* The present run has been sent, or has written, so many of those again. */
    int64_t taken;  /* It has consumed so many of those. */
    int saved;      /* A file with the input. */
    char *messages; /* The first bytes of an output that people read. */
    struct blake2b_state digest, new_digest;
    const char *obstacle;
    double closes_at;
};

static struct replay *replays;
static bool is_held;

static bool has_number(const struct stream *stream, int fd) {
    for (size_t i = 0; i < stream->count; i++)
        if (stream->numbers[i] == fd)
            return true;
    return false;
}

static bool is_for_people(const struct stream *stream, bool repair) {
    return stream->descriptor.kind == STREAM_TERMINAL ||
           (has_number(stream, STDERR_FILENO) && (repair || !has_number(stream, STDOUT_FILENO)));
}

static bool is_input(const struct stream *stream) { return stream->descriptor.kind == STREAM_INPUT; }

static bool is_written_file(const struct stream *stream) {
    return S_ISREG(stream->descriptor.identity.mode) && stream->sink.fd >= 0;
}

static bool is_own_file(const struct stream *stream) {
    return is_written_file(stream) && stream->descriptor.alone;
}

void replay_begin(void) {
    replays = reallocate(NULL, (stream_count + 1) * sizeof *replays);
    for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
        struct descriptor *file = &stream->descriptor;
        struct replay *replay = &replays[stream->index];
        *replay = (struct replay){file->offset, file->identity.size, .saved = -1};
        blake2b_begin(&replay->digest);
        file->alone &= file->kind == STREAM_FILE; /* What it appends must pass the ghost. */
        bool overwrites = file->read_back || file->offset < replay->first_size;
        if (file->kind == STREAM_FILE && is_written_file(stream) && overwrites &&
            (file->alone || file->read_back))
            replay->obstacle = "is a file that it may have changed in place";
    }
}

/* Past `ulimit -f` the write would be fatal. */
void replay_keep_input(const struct stream *stream, const char *bytes, size_t length) {
    struct replay *replay = replays ? &replays[stream->index] : NULL;
    struct rlimit size;
    if (!replay || replay->obstacle)
        return;
    if (replay->saved < 0)
        replay->saved = scratch_file_open(program.agent, true);
    if (!is_input(stream))
        replay->obstacle = "is a pipe that it both reads and writes";
    else if (replay->passed + length > INPUT_MAX)
        replay->obstacle = "is a pipe, of which no more than 64 MB is kept";
    else if (getrlimit(RLIMIT_FSIZE, &size) < 0 || size.rlim_cur < replay->passed + length ||
             pwrite(replay->saved, bytes, length, replay->passed) != (ssize_t)length)
        replay->obstacle = "is a pipe, and no disk had room for a copy of its bytes";
    replay->seen = replay->taken = replay->passed += length;
    if (replay->obstacle && replay->saved >= 0)
        close(replay->saved);
}

/* A message has one page of a pipe, or several full ones (sink.h). */
static size_t first_part(size_t length, enum data_end end) {
    size_t page = getpagesize();
    return end == DATA_PAGES && length > page ? length - length % page : length;
}

static void send_saved(struct stream *stream, struct replay *replay) {
    enum data_end end = S_ISSOCK(stream->descriptor.identity.mode) ? DATA_WHOLE : DATA_PAGES;
    while (replay->seen < replay->passed && replay->seen - replay->taken < STREAM_WINDOW) {
        ssize_t length = pread(replay->saved, channel_scratch, CHUNK, replay->seen);
        if (length <= 0)
            program_die("the copy of its input could not be read; run the job again");
        length = first_part(length, end);
        channel_send(MESSAGE_DATA, stream->index, end, channel_scratch, length);
        replay->seen += length;
    }
}

static _Noreturn void die_of_difference(const struct stream *stream) {
    char line[PATH_MAX + 160];
    snprintf(line, sizeof line, "it was run again, but its new output on descriptor %s differs from "
             "what had been passed on; let it write to a file of its own",
             descriptor_name(*stream->numbers));
    program_die(line);
}

/* These two return how many of the bytes repeat an earlier run's. */
static size_t compare_digest(struct stream *stream, struct replay *replay, const char *bytes,
                             size_t length) {
    uint8_t old[BLAKE2B_SIZE], new[BLAKE2B_SIZE];
    size_t left = replay->passed - replay->seen, count = length < left ? length : left;
    blake2b_add(&replay->new_digest, bytes, count);
    if (count < left)
        return count;
    blake2b_result(replay->digest, old);
    blake2b_result(replay->new_digest, new);
    if (memcmp(old, new, sizeof old) != 0)
        die_of_difference(stream);
    return count;
}

static void hand_on(struct stream *stream, const struct stream_class *class, const char *bytes,
                    size_t length, int64_t end) {
    struct message *message = reallocate(NULL, sizeof *message + length);
    for (size_t part; (part = first_part(length, end)); bytes += part, length -= part) {
        *message = (struct message){MESSAGE_DATA, stream->index, part, end};
        memcpy(message->data, bytes, part);
        class->on_message(stream, message);
    }
    free(message);
}

/* The line that differs is shown whole, though its start has been dropped already. */
static size_t compare_lines(struct stream *stream, const struct stream_class *class,
                            const struct message *message) {
    struct replay *replay = &replays[stream->index];
    size_t same = 0, left = replay->passed - replay->seen;
    while (same < left && same < message->length &&
           replay->messages[replay->seen + same] == message->data[same])
        same++;
    if (same == left || same == message->length)
        return same;
    replay->passed = replay->seen + same;
    const char *newline = memrchr(replay->messages, '\n', replay->passed);
    const char *start = newline ? newline + 1 : replay->messages;
    size_t length = replay->messages + replay->passed - start;
    stream->sink.written -= length;
    hand_on(stream, class, start, length, message->value);
    return same;
}

static void note_output(const struct stream *stream, struct replay *replay, const char *bytes,
                        size_t length) {
    if (is_for_people(stream, false)) {
        size_t room = MESSAGES_MAX - replay->passed;
        length = length < room ? length : room;
        replay->messages = reallocate(replay->messages, replay->passed + length + 1);
        memcpy(replay->messages + replay->passed, bytes, length);
    } else {
        blake2b_add(&replay->digest, bytes, length);
    }
    replay->seen = replay->passed += length;
}

static bool take_output(struct stream *stream, const struct message *message,
                        const struct stream_class *class) {
    struct replay *replay = &replays[stream->index];
    size_t dropped = replay->seen == replay->passed ? 0
                     : is_for_people(stream, false)
                         ? compare_lines(stream, class, message)
                         : compare_digest(stream, replay, message->data, message->length);
    replay->seen += dropped;
    stream->sink.written += dropped; /* The keeper gets its credit for them. */
    if (dropped < message->length)
        note_output(stream, replay, message->data + dropped, message->length - dropped);
    if (dropped && dropped < message->length)
        hand_on(stream, class, message->data + dropped, message->length - dropped, message->value);
    return dropped;
}

bool replay_takes(struct stream *stream, const struct message *message,
                  const struct stream_class *class) {
    struct replay *replay = replays ? &replays[stream->index] : NULL;
    if (!replay || is_own_file(stream))
        return false;
    switch (message->type) {
    case MESSAGE_DATA:
        return take_output(stream, message, class);
    case MESSAGE_TAKEN:
        if (!is_input(stream) || replay->taken == replay->passed)
            return false;
        if (message->value > 0 && message->value <= replay->seen - replay->taken)
            replay->taken += message->value;
        stream->sending = true;
        return true;
    case MESSAGE_EOF:
    case MESSAGE_CLOSED:
        stream->sink.cut = DATA_WHOLE;
        replay->closes_at = monotonic_seconds() + CLOSING_SECONDS;
        return true;
    case MESSAGE_RESERVE:
        return replay->seen < replay->passed;
    case MESSAGE_SEEK:
    case MESSAGE_PATCH:
    case MESSAGE_TRUNCATE:
        if (is_written_file(stream))
            replay->obstacle = "is a file that it has rewritten, and that others write too";
        return false;
    default:
        return false;
    }
}

/* Nobody can tell whether a file is still open, or a pipe that has no writer. */
static void close_when_due(struct stream *stream, struct replay *replay,
                           const struct stream_class *class) {
    bool is_noticed = is_input(stream) ? !stream->at_eof : !is_written_file(stream);
    if (!is_noticed || !channel_attached())
        return;
    double left = replay->closes_at - monotonic_seconds();
    if (left > 0)
        return wait_at_most(left);
    replay->closes_at = 0;
    replay->obstacle = "was closed by the program";
    struct message closing = {is_input(stream) ? MESSAGE_CLOSED : MESSAGE_EOF, stream->index, 0, 0};
    class->on_message(stream, &closing);
}

bool replay_pumps(struct stream *stream, const struct stream_class *class) {
    struct replay *replay = replays ? &replays[stream->index] : NULL;
    if (!replay)
        return false;
    if (replay->closes_at && !is_held)
        close_when_due(stream, replay, class);
    if (stream->closed || !is_input(stream))
        return stream->closed;
    if (replay->closes_at || is_held) {
        turn_yield(&stream->turn, true);
        return true;
    }
    send_saved(stream, replay);
    return replay->taken < replay->passed;
}

void replay_hold(void) {
    is_held = true;
    for (struct stream *stream = streams; stream < streams + stream_count; stream++)
        stream->sink.cut = DATA_WHOLE;
}

static const char *obstacle_of(const struct stream *stream, bool repair) {
    if (replays[stream->index].obstacle)
        return replays[stream->index].obstacle;
    if (stream->closed)
        return "has lost its reader";
    if (stream->reserved > 0 && !is_own_file(stream))
        return "is a file that it left in the middle of a write";
    if (stream->descriptor.kind == STREAM_TERMINAL && stream->sent && !repair)
        return "is a terminal that it has read from";
    return NULL;
}

const char *replay_obstacle(bool repair) {
    static char lines[2][128];
    for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
        const char *obstacle = obstacle_of(stream, repair);
        if (obstacle) {
            snprintf(lines[repair], sizeof *lines, "its descriptor %d %s", *stream->numbers, obstacle);
            return lines[repair];
        }
    }
    return "";
}

static bool has_only_its_output(const struct stream *stream, const struct replay *replay) {
    struct stat status;
    return is_written_file(stream) && !is_for_people(stream, true) &&
           fstat(*stream->numbers, &status) == 0 && S_ISREG(status.st_mode) &&
           status.st_size == replay->first_size + replay->passed;
}

static void rewind_stream(struct stream *stream, struct replay *replay, bool repair) {
    int fd = *stream->numbers;
    bool is_cut = is_own_file(stream) || (repair && has_only_its_output(stream, replay));
    if (is_cut) {
        sink_clear(&stream->sink);
        stream->reserved = 0;
        if (ftruncate(fd, replay->first_size) < 0)
            program_die("its output could not be cut back for another run; run the job again");
    }
    if (is_cut || stream->descriptor.offset != replay->first_offset)
        lseek(fd, stream->descriptor.offset = replay->first_offset, SEEK_SET);
    if (is_cut || (repair && is_for_people(stream, true) && !is_input(stream))) {
        replay->passed = 0;
        blake2b_begin(&replay->digest);
    }
    blake2b_begin(&replay->new_digest);
    replay->seen = replay->taken = replay->closes_at = 0;
    /* The new keeper counts from nothing, and never sent what still waits here. */
    stream->sink.written = -(int64_t)(stream->sink.end - stream->sink.start);
    stream->credited = stream->due = 0;
    stream->flushing = false;
}

void replay_rewind(bool repair) {
    is_held = false;
    for (struct stream *stream = streams; stream < streams + stream_count; stream++)
        rewind_stream(stream, &replays[stream->index], repair);
}

bool replay_is_owed(void) {
    for (struct stream *stream = streams; replays && stream < streams + stream_count; stream++)
        if (replays[stream->index].passed && !is_for_people(stream, false))
            return true;
    return false;
}

void replay_check_end(void) {
    for (struct stream *stream = streams; replays && stream < streams + stream_count; stream++) {
        const struct replay *replay = &replays[stream->index];
        if (replay->seen < replay->passed && !stream->closed && !is_input(stream) &&
            !is_for_people(stream, false))
            die_of_difference(stream);
    }
}
