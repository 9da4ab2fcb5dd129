/* Wraps the stat family, and the calls that concern a file's owner.

   A node without root runs programs in a user namespace, where the kernel knows only the job's owner
   and that owner's group. So it is the hook that gives a file its true ones. */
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
#include "owner_call.h"
#include "paths.h"

#ifdef __LP64__ /* Elsewhere libc's types are not the kernel's. */

/* As fstatat() takes it. */
struct file {
    int folder;
    const char *path;
    int flags;
};

static bool is_view(dev_t device) {
    static dev_t views; /* 1 if there is none. */
    struct stat control;
    if (!views) views = syscall(SYS_newfstatat, AT_FDCWD, VIEW_CONTROL, &control, 0) == 0 ? control.st_dev : 1;
    return views == device;
}

/* Asks the view about one of its own files, and else owner_server. Returns false if neither answers. */
static bool ask(const struct file *file, dev_t device, struct owner_call *call) {
    char link[DESCRIPTOR_PATH_SIZE];
    bool has_path = file->path && *file->path, is_open = !has_path && file->folder >= 0, has_answer = true;
    int how = O_PATH | O_CLOEXEC | (file->flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0);
    int fd = is_open ? file->folder : (int)syscall(SYS_openat, file->folder, has_path ? file->path : ".", how);
    if (fd < 0) return false;
    descriptor_path(link, fd);
    if (!is_view(device))
        has_answer = owner_call(active_hook->agent, fd, call);
    else if (syscall(call->changes ? SYS_setxattr : SYS_getxattr,
                     link, VIEW_OWNER, call, sizeof(struct view_owner), 0) < 0)
        call->error = errno;
    if (!is_open) close(fd);
    return has_answer;
}

/* Returns the block size to show. */
static long find_owner(const struct file *file, dev_t device, long block_size, uid_t *uid, gid_t *gid) {
    bool is_unmapped = *uid == UNMAPPED_ID || *gid == UNMAPPED_ID;
    bool is_marked = block_size == VIEW_ROOTS_BLOCK || block_size == VIEW_OTHERS_BLOCK;
    if (!(is_unmapped || is_marked) || !active_hook || !active_hook->keeper) return block_size;
    struct owner_call call = {0};
    int former = errno;
    is_marked = is_marked && is_view(device);
    if ((is_marked && block_size == VIEW_ROOTS_BLOCK) ||
        ((is_marked || is_unmapped) && ask(file, device, &call) && !call.error)) {
        *uid = is_marked || *uid == UNMAPPED_ID ? call.uid : *uid;
        *gid = is_marked || *gid == UNMAPPED_ID ? call.gid : *gid;
    }
    errno = former;
    return is_marked ? VIEW_BLOCK : block_size;
}

/* A device is the node's own, and nearly every program looks at one. */
static int with_owner(int result, const struct file *file, struct stat *status) {
    if (result == 0 && !S_ISCHR(status->st_mode))
        status->st_blksize = find_owner(file, status->st_dev, status->st_blksize, &status->st_uid, &status->st_gid);
    return result;
}

static int uses_of(int flags) { return USE_LOOK | (flags & AT_SYMLINK_NOFOLLOW ? OF_LINK : 0); }

static int describe(int folder, const char *path, struct stat *status, int flags) {
    if (objects_before(folder, path, uses_of(flags))) return -1;
    int result = (int)syscall(SYS_newfstatat, folder, path, status, flags);
    if (objects_after(folder, path, uses_of(flags), result)) return -1;
    return with_owner(result, &(struct file){folder, path, flags}, status);
}

static int describe_open(int fd, struct stat *status) {
    return with_owner((int)syscall(SYS_fstat, fd, status), &(struct file){fd, "", 0}, status);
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
    if (objects_before(folder, path, uses_of(flags))) return -1;
    int result = (int)syscall(SYS_statx, folder, path, flags, wanted, status);
    if (objects_after(folder, path, uses_of(flags), result) || result < 0) return -1;
    if (S_ISCHR(status->stx_mode)) return 0;
    dev_t device = makedev(status->stx_dev_major, status->stx_dev_minor);
    status->stx_blksize = find_owner(&(struct file){folder, path, flags}, device, status->stx_blksize,
                                     &status->stx_uid, &status->stx_gid);
    return 0;
}

/* EINVAL is the kernel's word for an id that the namespace lacks. */
static int change_owner(int folder, const char *path, uid_t uid, gid_t gid, int flags) {
    struct stat status;
    int result = (int)syscall(SYS_fchownat, folder, path, uid, gid, flags);
    if (result == 0 || errno != EINVAL || !active_hook || !active_hook->keeper) return result;
    struct owner_call call = {uid, gid, .changes = true};
    if (syscall(SYS_newfstatat, folder, path, &status, flags) < 0 ||
        !ask(&(struct file){folder, path, flags}, status.st_dev, &call))
        call.error = EINVAL;
    return call.error ? errno = call.error, -1 : 0;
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

/* An agent without root keeps the owner's in a link (migration/attempt_files.py). */
static __attribute__((noinline)) int read_groups(int room, gid_t *groups) {
    char link[HOOK_PATH_MAX + 16], listed[PATH_MAX], *end;
    stpcpy(stpcpy(link, active_hook->folder), "/groups");
    int count = 0, former = errno;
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

WRAPPER(int, getgroups, (int room, gid_t *groups)) {
    int count = active_hook && active_hook->keeper && room >= 0 ? read_groups(room, groups) : 0;
    return count ?: (int)syscall(SYS_getgroups, room, groups);
}

#endif
