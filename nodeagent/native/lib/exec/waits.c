#include "waits.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "hook_environment.h"

static int open_file(const char *folder, pid_t pid, int flags) {
    char path[HOOK_PATH_MAX + 32], *end = stpcpy(stpcpy(path, folder), "/waits-");
    for (int i = HOOK_PID_DIGITS; i--; pid /= 10) end[i] = (char)('0' + pid % 10);
    end[HOOK_PID_DIGITS] = '\0';
    return open(path, flags | O_RDWR | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
}

static off_t byte_of(double time) { return (off_t)(time * 1000); }

static void lock(int fd, short type, off_t start, off_t length) {
    struct flock range = {.l_type = type, .l_start = start, .l_len = length};
    while (fcntl(fd, F_OFD_SETLKW, &range) < 0 && errno == EINTR) {}
}

int waits_begin(const char *folder, pid_t ancestor, double begin) {
    int fd = strlen(folder) < HOOK_PATH_MAX ? open_file(folder, ancestor, O_CREAT) : -1;
    if (fd >= 0) lock(fd, F_RDLCK, byte_of(begin), 1);
    return fd;
}

void waits_end(int fd, struct wait wait) {
    struct rlimit size; /* Past `ulimit -f` the write would be fatal. */
    bool fits = getrlimit(RLIMIT_FSIZE, &size) == 0 &&
                size.rlim_cur >= (rlim_t)lseek(fd, 0, SEEK_END) + 1024 * sizeof wait;
    if (fits) (void)!write(fd, &wait, sizeof wait);
    close(fd);
}

int waits_open(const char *folder, pid_t pid) { return open_file(folder, pid, 0); }

bool waits_are_pending(int fd) {
    struct flock range = {.l_type = F_WRLCK};
    return fcntl(fd, F_OFD_GETLK, &range) == 0 && range.l_type == F_RDLCK;
}

void waits_await(int fd, double time) {
    lock(fd, F_WRLCK, 0, byte_of(time) + 1);
    lock(fd, F_UNLCK, 0, 0);
}

/* The file is in order of the waits' ends. `*at` starts as its size, and this steps backwards. */
static bool previous(int fd, off_t *at, double since, struct wait *wait) {
    *at -= (off_t)sizeof *wait;
    if (*at < 0 || pread(fd, wait, sizeof *wait, *at) != sizeof *wait || wait->end <= since)
        return false;
    if (wait->begin < since) wait->begin = since;
    return true;
}

double waits_covered(int fd, double since) {
    double covered = 0, earliest = 1e18;
    struct wait wait;
    for (off_t at = lseek(fd, 0, SEEK_END); previous(fd, &at, since, &wait);) {
        if (wait.begin >= earliest) continue;
        covered += (wait.end < earliest ? wait.end : earliest) - wait.begin;
        earliest = wait.begin;
    }
    return covered;
}

double waits_longest(int fd, double since, double until) {
    double longest = 0;
    struct wait wait;
    for (off_t at = lseek(fd, 0, SEEK_END); previous(fd, &at, since, &wait);)
        if (wait.begin < until && wait.end - wait.begin > longest) longest = wait.end - wait.begin;
    return longest;
}
