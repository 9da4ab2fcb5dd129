/* The exec family. Inside libc its members call one another directly, so each needs a wrapper. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "executable.h"
#include "hook.h"
#include "route.h"

enum { SEARCHES = 1, TAKES_ENVIRONMENT = 2 };

static int exec_vector(const char *path, char *const argv[], char *const environment[], int how) {
    struct route route = {.hook = active_hook, .path = path, .argv = argv,
                          .environment = environment};
    errno = how & SEARCHES ? route_search(&route, environment_value(environ, "PATH"))
                           : route_follow(&route);
    return -1;
}

static int exec_list(const char *path, const char *first, va_list rest, int how) {
    va_list counted;
    va_copy(counted, rest);
    size_t count = 0;
    for (const char *word = first; word; word = va_arg(counted, const char *)) count++;
    va_end(counted);
    char *argv[count + 1];
    argv[0] = (char *)first;
    for (size_t i = 1; i <= count; i++) argv[i] = va_arg(rest, char *);
    return exec_vector(path, argv, how & TAKES_ENVIRONMENT ? va_arg(rest, char **) : environ, how);
}

EXPORTED int execve(const char *path, char *const argv[], char *const environment[]) {
    return exec_vector(path, argv, environment, 0);
}

EXPORTED int execv(const char *path, char *const argv[]) {
    return exec_vector(path, argv, environ, 0);
}

EXPORTED int execvp(const char *name, char *const argv[]) {
    return exec_vector(name, argv, environ, SEARCHES);
}

EXPORTED int execvpe(const char *name, char *const argv[], char *const environment[]) {
    return exec_vector(name, argv, environment, SEARCHES);
}

#define EXEC_LIST(function, how)                                      \
    EXPORTED int function(const char *path, const char *first, ...) { \
        va_list rest;                                                 \
        va_start(rest, first);                                        \
        int result = exec_list(path, first, rest, how);               \
        va_end(rest);                                                 \
        return result;                                                \
    }

EXEC_LIST(execl, 0)
EXEC_LIST(execlp, SEARCHES)
EXEC_LIST(execle, TAKES_ENVIRONMENT)

struct route_at {
    struct route route;
    int directory, flags;
    const char *path;
};

static int start_at(struct route *route, const char *ghost, char *const environment[]) {
    const struct route_at *at = (struct route_at *)route;
    if (ghost) syscall(SYS_execve, ghost, route->argv, environment);
    else syscall(SYS_execveat, at->directory, at->path, route->argv, environment, at->flags);
    return errno;
}

static bool is_refused(int directory, const char *path, int flags) {
    struct stat status;
    return flags & ~(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) ||
           fstatat(directory, path, &status, flags) < 0 || !S_ISREG(status.st_mode);
}

static int exec_at(int directory, const char *path, char *const argv[], char *const environment[],
                   int flags) {
    char whole[DESCRIPTOR_PATH_SIZE + strnlen(path, PATH_MAX) + 1];
    struct route_at at = {{.path = path, .argv = argv, .environment = environment,
                           .start = start_at}, directory, flags, path};
    if (!is_refused(directory, path, flags)) {
        at.route.hook = active_hook;
        if (directory != AT_FDCWD && *path != '/') {
            stpcpy(stpcpy(descriptor_path(whole, directory), *path ? "/" : ""), path);
            at.route.path = whole;
        }
    }
    errno = route_follow(&at.route);
    return -1;
}

EXPORTED int execveat(int directory, const char *path, char *const argv[],
                      char *const environment[], int flags) {
    return exec_at(directory, path, argv, environment, flags);
}

EXPORTED int fexecve(int fd, char *const argv[], char *const environment[]) {
    if (fd >= 0) return exec_at(fd, "", argv, environment, AT_EMPTY_PATH);
    errno = EINVAL;
    return -1;
}
