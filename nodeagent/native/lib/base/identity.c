#include "identity.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

static const uint32_t NETWORK_FILE_SYSTEMS[] = {
    0x00006969, /* NFS */
    0xff534d42, /* CIFS */
    0xfe534d42, /* SMB2 */
    0x65735546, /* FUSE: GlusterFS, sshfs, virtiofs */
    0x00c36400, /* Ceph */
    0x01021997, /* 9P */
    0x5346414f, /* AFS */
    0x7461636f, /* OCFS2 */
    0x01161970, /* GFS2 */
    0x0bd00bd0, /* Lustre */
    0x47504653, /* GPFS */
    0x19830326, /* BeeGFS */
    0xaad7aaea, /* PanFS */
};

bool is_networked(const char *path) {
    struct statfs system;
    if (statfs(path, &system) < 0)
        return false;
    for (size_t i = 0; i < sizeof NETWORK_FILE_SYSTEMS / sizeof *NETWORK_FILE_SYSTEMS; i++)
        if ((uint32_t)system.f_type == NETWORK_FILE_SYSTEMS[i])
            return true;
    return false;
}

struct identity identity_of(const char *path, const struct stat *status) {
    static struct identity last;
    if (!last.mode) {
        int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
        if (fd >= 0 && read(fd, last.boot, sizeof last.boot) < 0)
            last.boot[0] = 0;
        close(fd);
    }
    if (!last.mode || last.device != status->st_dev)
        last.networked = is_networked(path);
    last.mode = status->st_mode;
    last.device = status->st_dev;
    last.inode = status->st_ino;
    last.size = status->st_size;
    last.links = status->st_nlink;
    return last;
}

bool identity_same(const struct identity *one, const struct identity *other) {
    if (one->inode != other->inode || (one->mode & S_IFMT) != (other->mode & S_IFMT))
        return false;
    return identity_one_kernel(one, other) || one->networked || other->networked;
}

bool identity_one_kernel(const struct identity *one, const struct identity *other) {
    return one->boot[0] && memcmp(one->boot, other->boot, sizeof one->boot) == 0 &&
           one->device == other->device && one->inode == other->inode;
}

void revalidate(const char *path) {
    char parent[PATH_MAX];
    struct statx status;
    const char *name = strrchr(path, '/');
    snprintf(parent, sizeof parent, "%.*s", name ? (int)(name + 1 - path) : 0, path);
    /* Seeing that the directory has changed makes NFS look its names up again. */
    statx(AT_FDCWD, parent, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &status);
    statx(AT_FDCWD, path, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &status);
}

bool path_within(const char *path, const char *tree) {
    size_t length = strlen(tree);
    while (length && tree[length - 1] == '/')
        length--;
    return strncmp(path, tree, length) == 0 && (path[length] == '/' || !path[length]);
}

const char *proc_fd_path(int fd) {
    static char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return path;
}
