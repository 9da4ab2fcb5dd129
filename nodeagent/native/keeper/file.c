/* A file, a directory or a device that the keeper opens by its name. Only the offset goes back. */
#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "path_check.h"
#include "stream.h"
#include "view.h"

enum { KEPT_FLAGS = O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC | O_DIRECT | O_PATH };

static bool open_same(struct stream *stream) {
    const struct descriptor *file = &stream->descriptor;
    struct stat status, opened;
    if (file->kind != STREAM_DEVICE && !view_serves(stream->path))
        revalidate(stream->path);
    if (stat(stream->path, &status) < 0)
        return false;
    if (file->kind != STREAM_DEVICE && !path_is_same_file(stream->path, &status, &file->identity)) {
        errno = ENOENT;
        return false;
    }
    stream->ours = open(stream->path, (file->flags & KEPT_FLAGS) | O_NOCTTY | O_CLOEXEC);
    if (stream->ours < 0)
        return false;
    if (fstat(stream->ours, &opened) < 0 || opened.st_ino != status.st_ino ||
        opened.st_dev != status.st_dev) {
        close(stream->ours);
        errno = ESTALE;
        return false;
    }
    lseek(stream->ours, file->offset, SEEK_SET);
    stream->theirs = fcntl(stream->ours, F_DUPFD_CLOEXEC, 0);
    return true;
}

/* A view's server gets each tunnel's rings on this, as its client does from the ghost. */
static bool open_socket_for_rings(struct stream *stream) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    channel_pass_rings_to(ends[0]);
    stream->theirs = ends[1];
    return true;
}

static bool open_file(struct stream *stream) {
    const struct descriptor *file = &stream->descriptor;
    if (file->kind == STREAM_DEVICE && S_ISSOCK(file->identity.mode))
        return open_socket_for_rings(stream);
    if (!S_ISREG(file->identity.mode))
        return open_same(stream);
    if (((file->flags & O_ACCMODE) == O_RDONLY || file->alone) && open_same(stream))
        return true;
    stream->class = &REPLICA_CLASS;
    return REPLICA_CLASS.open(stream);
}

/* Appends from two kernels can overwrite each other, as they do on NFS. */
bool file_open_appended(struct stream *stream) {
    struct stat status;
    if (!stream->descriptor.alone || stat(stream->path, &status) < 0)
        return false;
    struct identity ours = identity_of(stream->path, &status);
    if (!identity_one_kernel(&ours, &stream->descriptor.identity) || !open_same(stream))
        return false;
    stream->class = &FILE_CLASS;
    return true;
}

static void send_offset(struct stream *stream) {
    off_t offset = lseek(stream->ours, 0, SEEK_CUR);
    if (offset >= 0 && offset != stream->descriptor.offset) {
        channel_tell(MESSAGE_SEEK, stream->index, offset);
        stream->descriptor.offset = offset;
    }
}

/* A process that learns from the program's output that it has read goes on from where it stopped. */
static void pump(struct stream *stream) {
    if (stream->descriptor.read_back && S_ISREG(stream->descriptor.identity.mode))
        send_offset(stream);
}

static bool settle(struct stream *stream, bool first) {
    if (first)
        send_offset(stream);
    return true;
}

const struct stream_class FILE_CLASS = {open_file, pump, NULL, settle};
