/* system and popen. libc's own would start their shell with `environ`, which lacks the hook. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hook.h"

struct shell_pipe {
    struct shell_pipe *next;
    FILE *stream;
    int fd;
    ino_t inode;
    pid_t pid;
};

static const int KEYBOARD_SIGNALS[] = {SIGINT, SIGQUIT};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int waiting_threads;
static struct sigaction keyboard_actions[2];
static struct shell_pipe *pipes;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void give_lock(void) { pthread_mutex_unlock(&lock); }
static void guard_forks(void) { pthread_atfork(take_lock, give_lock, give_lock); }

static void enter_lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, guard_forks);
    take_lock();
}

static int wait_for(pid_t pid) {
    int status;
    return TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid ? status : -1;
}

static void ignore_keyboard(sigset_t *defaults_in_child) {
    struct sigaction ignore = {.sa_handler = SIG_IGN};
    sigemptyset(defaults_in_child);
    enter_lock();
    for (int i = 0; i < 2; i++) {
        if (!waiting_threads) sigaction(KEYBOARD_SIGNALS[i], &ignore, &keyboard_actions[i]);
        if (keyboard_actions[i].sa_handler != SIG_IGN)
            sigaddset(defaults_in_child, KEYBOARD_SIGNALS[i]);
    }
    waiting_threads++;
    give_lock();
}

static void heed_keyboard(void) {
    enter_lock();
    if (!--waiting_threads)
        for (int i = 0; i < 2; i++) sigaction(KEYBOARD_SIGNALS[i], &keyboard_actions[i], NULL);
    give_lock();
}

static void abandon(void *pid) {
    kill(*(pid_t *)pid, SIGKILL);
    wait_for(*(pid_t *)pid);
    heed_keyboard();
}

static int wait_unless_cancelled(pid_t pid) {
    volatile int status;
    pthread_cleanup_push(abandon, &pid);
    status = wait_for(pid);
    pthread_cleanup_pop(false);
    return status;
}

static int run_shell(const char *command) {
    sigset_t defaults, children, mask;
    ignore_keyboard(&defaults);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, &mask);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &mask);
    posix_spawnattr_setsigdefault(&attributes, &defaults);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    pid_t pid;
    int error = spawn_shell(&pid, command, NULL, &attributes);
    posix_spawnattr_destroy(&attributes);
    int status = error ? W_EXITCODE(127, 0) : wait_unless_cancelled(pid);
    heed_keyboard();
    sigprocmask(SIG_SETMASK, &mask, NULL);
    if (error) errno = error;
    return status;
}

EXPORTED int system(const char *command) {
    return command ? run_shell(command) : run_shell("exit 0") == 0;
}

static ino_t inode_of(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode) ? status.st_ino : 0;
}

/* The child must not hold the pipes of earlier calls, or their readers would never see EOF. An
 * inode that has changed means that the caller used fclose, and the descriptor is another's now. */
static int spawn_on_pipe(struct shell_pipe *own, const char *command, int end, int target) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int error = posix_spawn_file_actions_adddup2(&actions, end, target);
    for (const struct shell_pipe *other = pipes; other && !error; other = other->next)
        if (other->fd != target && inode_of(other->fd) == other->inode)
            error = posix_spawn_file_actions_addclose(&actions, other->fd);
    if (!error) error = spawn_shell(&own->pid, command, &actions, NULL);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

EXPORTED FILE *popen(const char *command, const char *mode) {
    bool reads = strchr(mode, 'r'), writes = strchr(mode, 'w');
    if (reads == writes || mode[strspn(mode, "rwe")]) {
        errno = EINVAL;
        return NULL;
    }
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) return NULL;
    int fd = ends[writes], childs_end = ends[reads];
    struct shell_pipe *own = malloc(sizeof *own);
    FILE *stream = own ? fdopen(fd, reads ? "r" : "w") : NULL;
    enter_lock();
    int error = stream ? spawn_on_pipe(own, command, childs_end, reads) : ENOMEM;
    if (!error) {
        if (!strchr(mode, 'e')) fcntl(fd, F_SETFD, 0);
        *own = (struct shell_pipe){pipes, stream, fd, inode_of(fd), own->pid};
        pipes = own;
    }
    give_lock();
    close(childs_end);
    if (!error) return stream;
    if (stream) fclose(stream);
    else close(fd);
    free(own);
    errno = error;
    return NULL;
}

EXPORTED int pclose(FILE *stream) {
    enter_lock();
    struct shell_pipe **link = &pipes;
    while (*link && (*link)->stream != stream) link = &(*link)->next;
    struct shell_pipe *own = *link;
    if (own) {
        *link = own->next;
        fcntl(own->fd, F_SETFD, FD_CLOEXEC);
    }
    give_lock();
    int closed = fclose(stream), status = own ? wait_for(own->pid) : 0;
    free(own);
    return status ? status : closed;
}
