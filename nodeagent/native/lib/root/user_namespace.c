#include "user_namespace.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool write_setting(const char *path, const char *text) {
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool is_written = fd >= 0 && write(fd, text, strlen(text)) >= 0;
    if (fd >= 0)
        close(fd);
    return is_written;
}

bool user_namespace_enter(uid_t uid, gid_t gid) {
    char users[32], groups[32];
    sprintf(users, "%u %u 1", uid, geteuid());
    sprintf(groups, "%u %u 1", gid, getegid());
    return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 &&
           write_setting("/proc/self/setgroups", "deny") &&
           write_setting("/proc/self/uid_map", users) && write_setting("/proc/self/gid_map", groups);
}
