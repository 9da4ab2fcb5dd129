/* One call to the spooler, through a run of the client that lies beside this library. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "library.h"

enum { UNREACHABLE = DRMAA_ERRNO_DRM_COMMUNICATION_FAILURE };

static char client[PATH_MAX + sizeof "client"];

/* At the load, since the library's own path may be relative to a directory that is left later. */
__attribute__((constructor)) static void find_client(void) {
    Dl_info self;
    if (dladdr(client, &self) && realpath(self.dli_fname, client))
        strcpy(strrchr(client, '/') + 1, "client");
}

/* The host may have closed 0, 1 or 2, and the child's dup2 must not overwrite another of ours. */
static int above_standard(int fd) {
    if (fd < 0 || fd > 2) return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    close(fd);
    return moved;
}

/* Not posix_spawn, which cannot make the client die with the thread that waits for it. In a process
   group of its own, it does not get a Ctrl-C that the host means to survive. */
static pid_t start_client(const int standard[3]) {
    sigset_t all, none, before;
    sigfillset(&all), sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const pid_t host = getpid();
    pid_t pid = vfork();
    if (pid == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != host) _exit(127); /* It died before that. */
        for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
        for (int fd = 0; fd < 3; fd++) dup2(standard[fd], fd);
#ifdef SYS_close_range
        syscall(SYS_close_range, 3, ~0U, 0);
#endif
        sigprocmask(SIG_SETMASK, &none, NULL);
        execve(client, (char *[]){"bpspool-drmaa", NULL}, environ);
        _exit(127);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pid;
}

static int milliseconds_until(const struct timespec *deadline) {
    if (!deadline) return -1;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double left = (deadline->tv_sec - now.tv_sec) * 1e3 + (deadline->tv_nsec - now.tv_nsec) / 1e6;
    return left <= 0 ? 0 : left >= INT_MAX ? INT_MAX : (int)left + 1;
}

/* An answer ends with an empty text. The pipe's end is no sign: a fork of the host may hold it. */
static bool is_whole(const struct drmaa_list *answer) {
    return answer->size >= 2 && !answer->bytes[answer->size - 1] && !answer->bytes[answer->size - 2];
}

static int read_answer(int fd, struct drmaa_list *answer, const struct patience *patience) {
    struct pollfd watched[] = {{fd, POLLIN, 0}, {patience->interruption, POLLIN, 0}};
    while (!is_whole(answer) && !answer->incomplete) {
        int left = milliseconds_until(patience->deadline);
        if (left == 0) return DRMAA_ERRNO_EXIT_TIMEOUT;
        if (poll(watched, 2, left) <= 0) continue;
        if (watched[1].revents) return DRMAA_ERRNO_NO_ACTIVE_SESSION;
        char bytes[4096];
        ssize_t size = read(fd, bytes, sizeof bytes);
        if (size > 0) list_add_bytes(answer, bytes, size);
        else if (size == 0 || errno != EINTR) return UNREACHABLE;
    }
    return answer->incomplete ? DRMAA_ERRNO_NO_MEMORY : DRMAA_ERRNO_SUCCESS;
}

static int explain(int code, int complaints, DRMAA_ERROR) {
    if (code != UNREACHABLE) return fail(code, ERROR, "%s", drmaa_strerror(code));
    char said[DRMAA_ERROR_STRING_BUFFER];
    ssize_t size = pread(complaints, said, sizeof said, 0);
    if (size > 0) return fail(code, ERROR, "%.*s", (int)size - (said[size - 1] == '\n'), said);
    return fail(code, ERROR, "%s did not run; run `bpspool link` again", client);
}

/* The client's status is not used, since the host may have reaped it or may ignore SIGCHLD. */
static int run_client(struct drmaa_list *list, const struct patience *patience, DRMAA_ERROR) {
    int request = above_standard(memfd_create("request", MFD_CLOEXEC));
    int complaints = above_standard(memfd_create("complaints", MFD_CLOEXEC));
    int ends[2] = {-1, -1}, code;
    pid_t pid = -1;
    if (request >= 0 && complaints >= 0 && pipe2(ends, O_CLOEXEC) == 0 &&
        (ends[1] = above_standard(ends[1])) >= 0 &&
        pwrite(request, list->bytes, list->size, 0) == (ssize_t)list->size)
        pid = start_client((int[]){request, ends[1], complaints});
    if (pid < 0) fail(0, ERROR, "cannot start bpspool's client: %m");
    close(ends[1]);
    list_clear(list);
    code = pid < 0 ? DRMAA_ERRNO_TRY_LATER : read_answer(ends[0], list, patience);
    if (pid > 0) {
        if (code && waitpid(pid, NULL, WNOHANG) == 0) kill(pid, SIGKILL);
        while (waitpid(pid, NULL, 0) < 0 && errno == EINTR) {}
        if (code) explain(code, complaints, ERROR);
    }
    close(request), close(complaints), close(ends[0]);
    return code;
}

int ask_spooler(struct drmaa_list *list, const struct patience *patience, DRMAA_ERROR) {
    const struct patience endless = {NULL, -1};
    int code = list->incomplete ? out_of_memory(ERROR) : run_client(list, patience ?: &endless, ERROR);
    if (!code) {
        list->size--, list->count--;
        if ((code = list_next_number(list))) fail(code, ERROR, "%s", list_next(list) ?: "");
    }
    if (code) list_clear(list);
    return code;
}
