#include "procfs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool read_about(pid_t pid, const char *name, char *text, size_t size) {
    snprintf(text, size, "/proc/%d/task/%d/%s", pid, pid, name);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t length = read(fd, text, size - 1);
    close(fd);
    text[length < 0 ? 0 : length] = 0;
    return length >= 0 && (size_t)length < size - 1;
}

/* A user's script may have the same name, but its executable lies elsewhere. A warden's or a
   keeper's is hidden if it began as root. */
static bool is_warden_or_keeper(pid_t pid, const char *stat) {
    if (!strstr(stat, " (warden) ") && !strstr(stat, " (keeper) "))
        return false;
    char link[64], theirs[PATH_MAX] = "", ours[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/%d/exe", pid);
    return readlink(link, theirs, sizeof theirs - 1) < 0 ||
           readlink("/proc/self/exe", ours, sizeof ours - 1) < 0 ||
           strcmp(dirname(theirs), dirname(ours)) == 0;
}

pid_t parent_within_job(pid_t pid) {
    char text[1024];
    if (!read_about(pid, "stat", text, sizeof text) || !strrchr(text, ')'))
        return -1;
    if (is_warden_or_keeper(pid, text))
        return 0;
    pid_t parent = atoi(strrchr(text, ')') + 4);
    return parent > 0 ? parent : -1;
}

/* A zombie's descriptors are gone, and its folder in /proc is root's. */
static bool has_ended(pid_t pid) {
    char text[1024];
    return !read_about(pid, "stat", text, sizeof text) || strstr(text, ") Z ");
}

bool each_descriptor(pid_t pid, bool (*visit)(pid_t, int, const char *, void *), void *context) {
    char target[PATH_MAX];
    snprintf(target, sizeof target, "/proc/%d/fd", pid);
    DIR *listing = opendir(target);
    if (!listing)
        return has_ended(pid);
    bool going = true;
    for (struct dirent *entry; going && (entry = readdir(listing));) {
        if (entry->d_name[0] == '.')
            continue;
        ssize_t length = readlinkat(dirfd(listing), entry->d_name, target, sizeof target - 1);
        target[length < 0 ? 0 : length] = 0;
        going = length < 0 ? errno == ENOENT || has_ended(pid)
                           : visit(pid, atoi(entry->d_name), target, context);
    }
    closedir(listing);
    return going;
}
