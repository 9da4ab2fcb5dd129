/* The requests that read and change what is known about a file. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "server.h"

int on_describe(struct call *call) { return send_attributes(call->node, call->fd, 0); }

int on_readlink(struct call *call) {
    ssize_t length = readlinkat(call->fd, "", buffer_reserve(call->answer, PATH_MAX), PATH_MAX);
    call->answer->end += length > 0 ? length : 0;
    return error_of(length);
}

int on_access(struct call *call) {
    return error_of(access(fd_path(call->fd).text, call->request.mode));
}

int on_statfs(struct call *call) {
    struct statvfs system;
    if (fstatvfs(call->fd, &system) < 0)
        return errno;
    struct view_space space = {
        system.f_blocks, system.f_bfree,   system.f_bavail,
        system.f_files,  system.f_ffree,   system.f_bsize,
        system.f_frsize, system.f_namemax, 0,
    };
    buffer_add(call->answer, &space, sizeof space);
    return 0;
}

static int send_changed(struct call *call, int error) {
    watches_drain(&(struct own_change){.file = call->node});
    int failure = send_attributes(call->node, call->fd, RECORD_OWN);
    return error ? error : failure;
}

static int change(const struct call *call, const struct view_change *wanted) {
    const struct view_request *request = &call->request;
    struct fd_path path = fd_path(call->fd);
    /* One who has a file open for writing may truncate it, whatever its mode has become. */
    const struct handle *handle = handle_numbered(request->handle);
    const struct timespec times[] = {{wanted->accessed.seconds, wanted->accessed.nanoseconds},
                                     {wanted->modified.seconds, wanted->modified.nanoseconds}};
    if (request->flags & CHANGE_OWNER &&
        fchownat(call->fd, "", wanted->uid, wanted->gid, AT_EMPTY_PATH) < 0)
        return errno;
    if (request->flags & CHANGE_MODE && chmod(path.text, request->mode & ALLPERMS) < 0)
        return errno;
    if (request->flags & CHANGE_SIZE &&
        (handle ? ftruncate(handle->fd, request->size) : truncate(path.text, request->size)) < 0)
        return errno;
    return request->flags & CHANGE_TIMES ? error_of(utimensat(AT_FDCWD, path.text, times, 0)) : 0;
}

int on_change(struct call *call) {
    struct view_change wanted;
    if (call->length != sizeof wanted)
        return EINVAL;
    memcpy(&wanted, call->data, sizeof wanted);
    return send_changed(call, change(call, &wanted));
}

int on_get_xattr(struct call *call) {
    struct fd_path path = fd_path(call->fd);
    size_t room = call->request.size < XATTR_SIZE_MAX ? call->request.size : XATTR_SIZE_MAX;
    char *bytes = buffer_reserve(call->answer, room);
    ssize_t length = call->name ? getxattr(path.text, call->name, bytes, room)
                                : listxattr(path.text, bytes, room);
    if (length < 0)
        return errno;
    call->reply.value = length;
    call->answer->end += room ? length : 0;
    return 0;
}

int on_set_xattr(struct call *call) {
    struct fd_path path = fd_path(call->fd);
    int result =
        call->request.type == REQUEST_REMOVE_XATTR
            ? removexattr(path.text, call->name)
            : setxattr(path.text, call->name, call->data, call->length, call->request.flags);
    return send_changed(call, error_of(result));
}
