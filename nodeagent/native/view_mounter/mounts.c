/* Puts a view together. The owner controls what the master's side answers and some of the node's
   directories, so no path is ever followed through a symbolic link. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mounter.h"
#include "user_namespace.h"
#include "view.h"
#include "view_control.h"

enum { MADE_POINTS_MAX = 8, READ_AHEAD_KB = 1024, PLACE = O_PATH | O_NOFOLLOW | O_CLOEXEC };

static struct made_point {
    int parent, lock;
    const char *name;
} made_points[MADE_POINTS_MAX];
static size_t made_count;
static uid_t owner;

const char *mounts_enter_user_namespace(uid_t uid, gid_t gid) {
    return user_namespace_enter(uid, gid) ? NULL : "make a user namespace";
}

const char *mounts_open_device(int *device) {
    return (*device = open("/dev/fuse", O_RDWR | O_CLOEXEC)) < 0 ? "open /dev/fuse" : NULL;
}

const char *mounts_begin(const char *stage, uid_t uid, gid_t gid, int device) {
    char options[128];
    owner = uid;
    sprintf(options, "fd=%d,rootmode=40000,user_id=%u,group_id=%u,allow_other", device, uid, gid);
    /* As a slave it still gets what the node's automounter mounts. Unbindable keeps the stage out
       of the node's directory that holds it. */
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_SLAVE | MS_REC, NULL) < 0 ||
        mount("bpspool", stage, "tmpfs", 0, "mode=700") < 0 ||
        mount(NULL, stage, NULL, MS_UNBINDABLE, NULL) < 0 || chdir(stage) < 0 ||
        mkdir("master", 0700) < 0 || mkdir("root", 0700) < 0 ||
        mount("bpspool", "root", "tmpfs", 0, "mode=755") < 0)
        return "make a mount namespace";
    return mount("master:/", "master", "fuse.bpspool", MS_NOSUID | MS_NODEV, options) < 0
               ? "mount FUSE"
               : NULL;
}

/* It asks for no attributes, so the building never waits for the master. */
static int walk(int top, const char *path, size_t length) {
    char copy[PATH_MAX], *rest;
    snprintf(copy, sizeof copy, "%.*s", (int)length, path);
    int at = openat(top, ".", PLACE);
    for (char *name = strtok_r(copy, "/", &rest); name && at >= 0;
         name = strtok_r(NULL, "/", &rest)) {
        int next = strcmp(name, "..") == 0 ? -1 : openat(at, name, PLACE);
        close(at);
        at = next;
    }
    struct statx status;
    if (at >= 0 && (statx(at, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status) < 0 ||
                    S_ISLNK(status.stx_mode))) {
        close(at);
        return -1;
    }
    return at;
}

/* What the node lacks is left out. */
static bool bind_over(int source, int target) {
    char from[32], to[32];
    sprintf(from, "/proc/self/fd/%d", source);
    sprintf(to, "/proc/self/fd/%d", target);
    if (source >= 0 && target >= 0 && mount(from, to, NULL, MS_BIND | MS_REC, NULL) < 0)
        return false;
    close(source);
    close(target);
    return true;
}

/* Its mode of 0 tells the agent that the directory is none of the node's own. */
static void make_point(int node, const char *path) {
    const char *name = strrchr(path, '/') + 1;
    int parent = made_count < MADE_POINTS_MAX ? walk(node, path, name - path) : -1;
    if (parent < 0)
        return;
    uid_t former = setfsuid(owner);
    mkdirat(parent, name, 0);
    setfsuid(former);
    int lock = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    flock(lock, LOCK_SH | LOCK_NB);
    made_points[made_count++] = (struct made_point){parent, lock, name};
}

void mounts_remove_points(void) {
    struct stat status;
    for (struct made_point *point = made_points; point < made_points + made_count; point++)
        if (fstat(point->lock, &status) == 0 && !(status.st_mode & ACCESSPERMS) &&
            flock(point->lock, LOCK_EX | LOCK_NB) == 0)
            unlinkat(point->parent, point->name, AT_REMOVEDIR);
}

/* Larger reads cost less. It comes after the kernel's first exchange with viewfs, which would lower
   the figure again. Only root may, and /sys may be read-only. */
static void read_far_ahead(int master) {
    struct statx status;
    char path[64], kilobytes[16];
    if (statx(master, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status) < 0)
        return;
    sprintf(path, "/sys/class/bdi/%u:%u/read_ahead_kb", status.stx_dev_major, status.stx_dev_minor);
    sprintf(kilobytes, "%d", READ_AHEAD_KB);
    write_setting(path, kilobytes);
}

static bool add_part(struct view_part part, const char *origin, int source, int root,
                     int node_outside) {
    bool at_top = !strchr(part.path + 1, '/');
    if (part.source == VIEW_LINK)
        return !at_top || symlinkat(origin, root, part.path + 1) == 0;
    if (at_top && part.is_directory)
        mkdirat(root, part.path + 1, 0755);
    else if (at_top)
        mknodat(root, part.path + 1, S_IFREG, 0);
    else if (part.source == VIEW_BIND)
        make_point(node_outside, part.path);
    return bind_over(walk(source, origin, strlen(origin)),
                     walk(root, part.path, strlen(part.path)));
}

const char *mounts_finish(char **parts, char **origins, int node_outside) {
    int node = open("/", PLACE), master = open("master", PLACE), root = open("root", PLACE);
    /* The top directories that are the node's come first, while viewfs is still starting. */
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; parts[i] && origins[i]; i++) {
            struct view_part part = view_part_of(parts[i]);
            bool is_late = part.is_served || strchr(part.path + 1, '/');
            if (is_late == round &&
                !add_part(part, origins[i], part.is_served ? master : node, root, node_outside))
                return "mount a part of the view";
        }
    }
    if (!add_part(view_part_of("mf=" VIEW_CONTROL), VIEW_CONTROL, master, root, node_outside))
        return "mount " VIEW_CONTROL;
    read_far_ahead(master);
    if (fchdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 ||
        mount(NULL, "/", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL) < 0)
        return "enter the view";
    close(node);
    close(master);
    close(root);
    return NULL;
}
