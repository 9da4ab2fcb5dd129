/* posix_spawn, whose child execs inside libc: so the program is judged in the parent. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>
#if __GLIBC_PREREQ(2, 39)
#include <sys/pidfd.h>
#endif

#include "executable.h"
#include "hook.h"
#include "route.h"

#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

/* glibc clears the padding of an actions object when it makes one, and never reads it. */
#define CHANGES_DIRECTORY(actions) ((actions)->__pad[0])

struct spawn {
    struct route route;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
    int *pidfd; /* Set for pidfd_spawn. */
    bool searches, tried;
};

static int start_child(struct route *route, const char *ghost, char *const environment[]) {
    struct spawn *spawn = (struct spawn *)route;
#if __GLIBC_PREREQ(2, 39)
    if (spawn->pidfd) {
        int error = (spawn->searches ? NEXT(pidfd_spawnp) : NEXT(pidfd_spawn))(
            spawn->pidfd, ghost ? ghost : route->path, spawn->actions, spawn->attributes,
            route->argv, environment);
        if (!error) route->child = pidfd_getpid(*spawn->pidfd);
        return error;
    }
#endif
    return (spawn->searches ? NEXT(posix_spawnp) : NEXT(posix_spawn))(
        &route->child, ghost ? ghost : route->path, spawn->actions, spawn->attributes, route->argv,
        environment);
}

static bool is_elsewhere(const struct spawn *spawn, const char *path) {
    if (!spawn->actions) return false;
    return *path == '/' ? !strncmp(path, "/proc/self/fd/", 14) || !strncmp(path, "/dev/fd/", 8)
                        : CHANGES_DIRECTORY(spawn->actions);
}

static int spawn_path(struct spawn *spawn, const char *path) {
    spawn->route.path = path;
    if (is_elsewhere(spawn, path)) spawn->route.mode = ROUTE_DEFER;
    return route_follow(&spawn->route);
}

/* Only a likely place gets a child, since each child carries the file actions out again. */
static int try_place(const char *path, void *context) {
    struct spawn *spawn = context;
    int error = is_elsewhere(spawn, path) ? 0 : executable_check(path);
    if (error) return error;
    spawn->tried = true;
    spawn->route.mode = ROUTE_JUDGE;
    return spawn_path(spawn, path);
}

static int spawn_program(pid_t *pid, int *pidfd, const char *path,
                         const posix_spawn_file_actions_t *actions,
                         const posix_spawnattr_t *attributes, char *const argv[],
                         char *const environment[], bool searches) {
    struct spawn spawn = {{.hook = active_hook, .path = path, .argv = argv,
                           .environment = environment, .start = start_child, .spawns = true},
                          actions, attributes, pidfd, false, false};
    int cancel_state, error;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    if (searches) {
        error = executable_search(path, environment_value(environ, "PATH"), try_place, &spawn);
        spawn.searches = !spawn.tried; /* A spawn that fails has its file actions' effects too. */
        if (spawn.searches) error = start_child(&spawn.route, NULL, environment);
    } else {
        error = spawn_path(&spawn, path);
    }
    pthread_setcancelstate(cancel_state, NULL);
    if (!error && pid) *pid = spawn.route.child;
    return error;
}

EXPORTED int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                         const posix_spawnattr_t *attributes, char *const argv[],
                         char *const environment[]) {
    return spawn_program(pid, NULL, path, actions, attributes, argv, environment, false);
}

EXPORTED int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
                          const posix_spawnattr_t *attributes, char *const argv[],
                          char *const environment[]) {
    return spawn_program(pid, NULL, name, actions, attributes, argv, environment, true);
}

#if __GLIBC_PREREQ(2, 39)
EXPORTED int pidfd_spawn(int *pidfd, const char *path, const posix_spawn_file_actions_t *actions,
                         const posix_spawnattr_t *attributes, char *const argv[],
                         char *const environment[]) {
    return spawn_program(NULL, pidfd, path, actions, attributes, argv, environment, false);
}

EXPORTED int pidfd_spawnp(int *pidfd, const char *name, const posix_spawn_file_actions_t *actions,
                          const posix_spawnattr_t *attributes, char *const argv[],
                          char *const environment[]) {
    return spawn_program(NULL, pidfd, name, actions, attributes, argv, environment, true);
}
#endif

int spawn_shell(pid_t *pid, const char *command, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *attributes) {
    char *argv[] = {"sh", "-c", (char *)command, NULL};
    return spawn_program(pid, NULL, "/bin/sh", actions, attributes, argv, environ, false);
}

#if __GLIBC_PREREQ(2, 29)
EXPORTED int posix_spawn_file_actions_addchdir_np(posix_spawn_file_actions_t *actions,
                                                  const char *path) {
    CHANGES_DIRECTORY(actions) = true;
    return NEXT(posix_spawn_file_actions_addchdir_np)(actions, path);
}

EXPORTED int posix_spawn_file_actions_addfchdir_np(posix_spawn_file_actions_t *actions, int fd) {
    CHANGES_DIRECTORY(actions) = true;
    return NEXT(posix_spawn_file_actions_addfchdir_np)(actions, fd);
}
#endif
