/* Puts a view together, as root. The owner controls what the master's side answers and some of the
   node's directories, so no path is ever followed through a symbolic link. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "order.h"
#include "record.h"
#include "view.h"
#include "viewer.h"

enum { GRAFTS_MAX = 8, READ_AHEAD_KB = 2048, PLACE = O_PATH | O_NOFOLLOW | O_CLOEXEC };

static struct graft {
    int parent, lock;
    const char *name;
} grafts[GRAFTS_MAX];
static size_t graft_count;
static uid_t owner;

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
    struct stat status;
    if (at >= 0 && (fstat(at, &status) < 0 || S_ISLNK(status.st_mode))) {
        close(at);
        return -1;
    }
    return at;
}

static void bind_over(int source, int target) {
    char from[32], to[32];
    sprintf(from, "/proc/self/fd/%d", source);
    sprintf(to, "/proc/self/fd/%d", target);
    if (source >= 0 && target >= 0 && mount(from, to, NULL, MS_BIND | MS_REC, NULL) < 0)
        record_fail("mount", "a part of the view");
    close(source);
    close(target);
}

/* Its mode of 0 tells the agent that the directory is none of the node's own. */
static void make_graft_point(int node, const char *path) {
    const char *name = strrchr(path, '/') + 1;
    int parent = graft_count < GRAFTS_MAX ? walk(node, path, name - path) : -1;
    if (parent < 0)
        return;
    setfsuid(owner);
    mkdirat(parent, name, 0);
    setfsuid(0);
    int lock = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    flock(lock, LOCK_SH | LOCK_NB);
    grafts[graft_count++] = (struct graft){parent, lock, name};
}

void mounts_remove_grafts(void) {
    struct stat status;
    for (struct graft *graft = grafts; graft < grafts + graft_count; graft++)
        if (fstat(graft->lock, &status) == 0 && !(status.st_mode & ACCESSPERMS) &&
            flock(graft->lock, LOCK_EX | LOCK_NB) == 0)
            unlinkat(graft->parent, graft->name, AT_REMOVEDIR);
}

int mounts_begin(const char *stage) {
    char options[128];
    unsigned group = 0;
    sscanf(order_text("owner"), "%u %u", &owner, &group);
    int device = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (device < 0)
        record_fail("open", "/dev/fuse");
    sprintf(options, "fd=%d,rootmode=40000,user_id=%u,group_id=%u,allow_other", device, owner,
            group);
    /* As a slave it still gets what the node's automounter mounts. Unbindable keeps the stage out
       of the node's directory that holds it. */
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_SLAVE | MS_REC, NULL) < 0 ||
        mount("bpspool", stage, "tmpfs", 0, "mode=700") < 0 ||
        mount(NULL, stage, NULL, MS_UNBINDABLE, NULL) < 0 || chdir(stage) < 0 ||
        mkdir("master", 0700) < 0 || mkdir("root", 0700) < 0 ||
        mount("bpspool", "root", "tmpfs", 0, "mode=755") < 0 ||
        mount("master:/", "master", "fuse.sshfs", MS_NOSUID | MS_NODEV, options) < 0)
        record_fail("mount", "the view");
    return device;
}

/* Any directory that the master serves leads to the lens. Only the first link gets the name. */
static void offer_doorbell(int root, struct view_part part) {
    char target[PATH_MAX];
    snprintf(target, sizeof target, "%s" VIEW_DOORBELL, part.path);
    if (part.is_served && part.is_directory && symlinkat(target, root, &VIEW_DOORBELL[1]) < 0 &&
        errno != EEXIST)
        record_fail("link", VIEW_DOORBELL);
}

/* The usual 128 kB leave the link idle for most of each round trip. The statx waits for the kernel's
   first exchange with sshfs, which would lower the figure again. /sys may be read-only. */
static void read_far_ahead(int master) {
    struct statx status;
    char path[64];
    if (statx(master, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_MODE, &status) < 0)
        return;
    sprintf(path, "/sys/class/bdi/%u:%u/read_ahead_kb", status.stx_dev_major, status.stx_dev_minor);
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        dprintf(fd, "%d\n", READ_AHEAD_KB);
    close(fd);
}

int mounts_finish(char **parts, int node_outside) {
    int node = open("/", PLACE), master = open("master", PLACE), root = open("root", PLACE);
    for (char **text = parts; *text; text += 2) {
        struct view_part part = view_part_of(*text);
        const char *origin = text[1];
        bool at_top = !strchr(part.path + 1, '/');
        if (part.source == VIEW_LINK) {
            if (at_top && symlinkat(origin, root, part.path + 1) < 0)
                record_fail("link", part.path);
            continue;
        }
        if (at_top && part.is_directory)
            mkdirat(root, part.path + 1, 0755);
        else if (at_top)
            mknodat(root, part.path + 1, S_IFREG, 0);
        else if (part.source == VIEW_GRAFT)
            make_graft_point(node_outside, part.path);
        bind_over(walk(part.is_served ? master : node, origin, strlen(origin)),
                  walk(root, part.path, strlen(part.path)));
        offer_doorbell(root, part);
    }
    read_far_ahead(master);
    if (fchdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 ||
        mount(NULL, "/", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL) < 0)
        record_fail("enter", "the view");
    close(node);
    close(root);
    return master;
}
