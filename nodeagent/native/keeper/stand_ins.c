#include "stand_ins.h"

#include "launch.h"
#include "stand_in.h"

#define EACH_OPEN(stream)                                                                          \
    for (struct stream *stream = streams; stream < streams + stream_count; stream++)               \
        if (stream->stand_in.is_marked && !stream->closed)

static bool is_file(const struct stream *stream) { return S_ISREG(stream->descriptor.identity.mode); }

static mode_t mode_of(const struct stream *stream) {
    if (stream->replica)
        return STAND_IN_MODE | (stream->descriptor.read_back ? STAND_IN_REWRITTEN : 0);
    return STAND_IN_MODE | (is_file(stream) ? STAND_IN_APPENDED : 0);
}

/* A program whose node was named has no hook. */
void stand_ins_mark(struct stream *stream) {
    if (!stream->closed && !launch.context.by_hand && (stream->replica || stream->class == &OUTPUT_CLASS))
        stream->stand_in.is_marked = fchmod(stream->ours, mode_of(stream)) == 0;
}

void stand_ins_mark_busy(struct stream *stream) {
    if (stream->stand_in.is_marked && !stream->stand_in.is_busy)
        stream->stand_in.is_busy = fchmod(stream->ours, mode_of(stream) | STAND_IN_BUSY) == 0;
}

void stand_ins_unmark(void) {
    EACH_OPEN(stream)
        if (stream->stand_in.is_busy && stream->stand_in.written == stream->sent && !stream->whole_by)
            stream->stand_in.is_busy = fchmod(stream->ours, mode_of(stream)) < 0;
}

/* One whose reader has left still has its inode in the program, and a lock on it concerns nobody. */
struct stream *stand_ins_find(uint64_t inode) {
    struct stream *closed = NULL;
    struct stat status;
    for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
        if (stream->stand_in.is_marked && stream->closed)
            closed = stream;
        else if (stream->stand_in.is_marked && fstat(stream->ours, &status) == 0 && status.st_ino == inode)
            return stream;
    }
    return closed;
}

static void catch_up(struct stream *stream) {
    if (stream->replica)
        replica_catch_up(stream);
    else
        output_catch_up(stream);
}

void stand_ins_catch_up(void) {
    EACH_OPEN(stream) {
        catch_up(stream);
        appends_send_rest(stream);
    }
}

bool stand_ins_have_caught_up(void) {
    EACH_OPEN(stream)
        if (stream->replica && replica_is_behind(stream))
            return false;
    return true;
}

void stand_ins_follow_pipes(void) {
    static int64_t followed;
    int64_t sent = 0;
    EACH_OPEN(stream)
        sent += is_file(stream) ? 0 : stream->sent;
    EACH_OPEN(stream)
        if (sent != followed && is_file(stream))
            catch_up(stream);
    followed = sent;
}

void stand_ins_note_asked(void) {
    EACH_OPEN(stream)
        stream->stand_in.asked = stream->sent;
}

void stand_ins_note_written(void) {
    EACH_OPEN(stream)
        stream->stand_in.written = stream->stand_in.asked;
}

enum unwritten stand_ins_unwritten(void) {
    enum unwritten found = UNWRITTEN_NOTHING;
    EACH_OPEN(stream)
        if (stream->sent > stream->stand_in.written && found != UNWRITTEN_FILE)
            found = is_file(stream) ? UNWRITTEN_FILE : UNWRITTEN_PIPE;
    return found;
}
