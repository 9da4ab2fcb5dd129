/* Wraps the stat family, and the calls that concern a file's owner.

   A node without root has its view in a user namespace, where the kernel knows only the job's owner
   and that owner's group. So it is the hook that gives a file its true ones (view_control.h). */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "../lib/base/view_control.h"
#include "executable.h"
#include "hook.h"
#include "paths.h"

#ifdef __LP64__ /* Elsewhere libc's types are not the kernel's. */

static bool is_view(dev_t device) {
    static dev_t views; /* 1 if there is none. */
    struct stat control;
    if (!views) views = syscall(SYS_newfstatat, AT_FDCWD, VIEW_CONTROL, &control, 0) == 0 ? control.st_dev : 1;
    return views == device;
}

/* `call` gets or sets the attribute. */
static bool transfer_owner(long call, int folder, const char *path, int flags, struct view_owner *owner) {
    char link[DESCRIPTOR_PATH_SIZE];
    int how = O_PATH | O_CLOEXEC | (flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0);
    bool is_open = (!path || !*path) && folder >= 0;
    int fd = is_open ? folder : (int)syscall(SYS_openat, folder, path && *path ? path : ".", how);
    if (fd < 0) return false;
    descriptor_path(link, fd);
    bool is_done = syscall(call, link, VIEW_OWNER, owner, sizeof *owner, 0) >= 0;
    if (!is_open) close(fd);
    return is_done;
}

static bool find_owner(int folder, const char *path, int flags, dev_t device, long block_size,
                       struct view_owner *owner) {
    if ((block_size != VIEW_ROOTS_BLOCK && block_size != VIEW_OTHERS_BLOCK) || !active_hook) return false;
    int former = errno;
    *owner = (struct view_owner){0};
    bool found = is_view(device) &&
                 (block_size == VIEW_ROOTS_BLOCK || transfer_owner(SYS_getxattr, folder, path, flags, owner));
    errno = former;
    return found;
}

static int with_owner(int result, int folder, const char *path, int flags, struct stat *status) {
    struct view_owner owner;
    if (result == 0 && find_owner(folder, path, flags, status->st_dev, status->st_blksize, &owner))
        status->st_uid = owner.uid, status->st_gid = owner.gid, status->st_blksize = VIEW_BLOCK;
    return result;
}

static int uses_of(int flags) { return USE_LOOK | (flags & AT_SYMLINK_NOFOLLOW ? OF_LINK : 0); }

static int describe(int folder, const char *path, struct stat *status, int flags) {
    if (objects_before(folder, path, uses_of(flags))) return -1;
    int result = (int)syscall(SYS_newfstatat, folder, path, status, flags);
    return objects_after(folder, path, uses_of(flags), result == 0) ? -1 : with_owner(result, folder, path, flags, status);
}

static int describe_open(int fd, struct stat *status) {
    return with_owner((int)syscall(SYS_fstat, fd, status), fd, "", 0, status);
}

/* Each has a twin for large files. Programs that were built before glibc 2.33 call those with a version. */
#define FAMILY(name, old_name, call, ...)                                                          \
    WRAPPER(int, name, (__VA_ARGS__)) { return call; }                                             \
    WRAPPER(int, name##64, (__VA_ARGS__)) { return call; }                                         \
    WRAPPER(int, old_name, (int version, __VA_ARGS__)) { return (void)version, call; }             \
    WRAPPER(int, old_name##64, (int version, __VA_ARGS__)) { return (void)version, call; }

FAMILY(stat, __xstat, describe(AT_FDCWD, path, status, 0), const char *path, struct stat *status)
FAMILY(lstat, __lxstat, describe(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW), const char *path, struct stat *status)
FAMILY(fstat, __fxstat, describe_open(fd, status), int fd, struct stat *status)
FAMILY(fstatat, __fxstatat, describe(at, path, status, flags), int at, const char *path, struct stat *status, int flags)

WRAPPER(int, statx, (int folder, const char *path, int flags, unsigned wanted, struct statx *status)) {
    struct view_owner owner;
    if (objects_before(folder, path, uses_of(flags))) return -1;
    int result = (int)syscall(SYS_statx, folder, path, flags, wanted, status);
    if (objects_after(folder, path, uses_of(flags), result == 0) || result < 0) return -1;
    if (find_owner(folder, path, flags, makedev(status->stx_dev_major, status->stx_dev_minor), status->stx_blksize, &owner))
        status->stx_uid = owner.uid, status->stx_gid = owner.gid, status->stx_blksize = VIEW_BLOCK;
    return 0;
}

/* EINVAL is the kernel's word for an id that the namespace lacks. */
static int change_owner(int folder, const char *path, uid_t uid, gid_t gid, int flags) {
    struct stat status;
    int result = (int)syscall(SYS_fchownat, folder, path, uid, gid, flags);
    if (result == 0 || errno != EINVAL || !active_hook) return result;
    if (syscall(SYS_newfstatat, folder, path, &status, flags) < 0 || !is_view(status.st_dev)) return errno = EINVAL, -1;
    return transfer_owner(SYS_setxattr, folder, path, flags, &(struct view_owner){uid, gid}) ? 0 : -1;
}

WRAPPER(int, chown, (const char *path, uid_t uid, gid_t gid)) { return change_owner(AT_FDCWD, path, uid, gid, 0); }

WRAPPER(int, lchown, (const char *path, uid_t uid, gid_t gid)) {
    return change_owner(AT_FDCWD, path, uid, gid, AT_SYMLINK_NOFOLLOW);
}

WRAPPER(int, fchown, (int fd, uid_t uid, gid_t gid)) {
    int result = (int)syscall(SYS_fchown, fd, uid, gid);
    return result < 0 && errno == EINVAL ? change_owner(fd, "", uid, gid, AT_EMPTY_PATH) : result;
}

WRAPPER(int, fchownat, (int folder, const char *path, uid_t uid, gid_t gid, int flags)) {
    return change_owner(folder, path, uid, gid, flags);
}

/* Not inline, so that other jobs need no room on the stack. */
static __attribute__((noinline)) int add_owners_groups(int count, int room, gid_t *groups) {
    char link[HOOK_PATH_MAX + 16], listed[PATH_MAX], *end;
    stpcpy(stpcpy(link, active_hook->folder), "/groups");
    int former = errno;
    ssize_t length = readlink(link, listed, sizeof listed - 1);
    errno = former;
    listed[length > 0 ? length : 0] = 0;
    for (char *at = listed; *at; at = end, count++) {
        gid_t group = strtoul(at, &end, 10);
        if (end == at) break;
        if (room && count == room) return errno = EINVAL, -1;
        if (room) groups[count] = group;
    }
    return count;
}

/* The namespace shows all other groups as nogroup, which is still right for the node's own mounts. The
   agent keeps the true ones in a link (migration/attempt_files.py). */
WRAPPER(int, getgroups, (int room, gid_t *groups)) {
    int count = (int)syscall(SYS_getgroups, room, groups);
    return count >= 0 && active_hook && active_hook->keeper ? add_owners_groups(count, room, groups) : count;
}

#endif
