#include "scratch_file.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

/* NFS has no O_TMPFILE, nor has a view before Linux 6.1. */
static int open_on_disk(const char *folder) {
    struct statfs system;
    char path[PATH_MAX + 32];
    if (statfs(folder, &system) < 0 || system.f_type == TMPFS_MAGIC ||
        (unsigned)system.f_type == RAMFS_MAGIC)
        return -1;
    int fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    snprintf(path, sizeof path, "%s/.bpspool-XXXXXX", folder);
    if (fd < 0 && (fd = mkostemp(path, O_CLOEXEC)) >= 0)
        unlink(path);
    return fd;
}

/* In a view /var/tmp is the master's, and the user's software cache is the node's. */
int scratch_file_open(const char *agent, bool may_be_in_memory) {
    char cache[PATH_MAX];
    snprintf(cache, sizeof cache, "%s/cache/%u", agent, getuid());
    const char *const folders[] = {cache, "/var/tmp", "/tmp"};
    int fd = -1;
    for (size_t i = 0; fd < 0 && i < sizeof folders / sizeof *folders; i++)
        fd = open_on_disk(folders[i]);
    return fd < 0 && may_be_in_memory ? memfd_create("scratch", MFD_CLOEXEC) : fd;
}
