#include "descendants.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "route.h"
#include "trace.h"

/* The file `borrowers` has a pid for each lender. Two that meet in one place only ask the hub more. */
enum { LENDER_PLACES = 4093 };

bool descendants_prepare(struct hook_environment *hook, const char *agent, const char *attempt, const char *table,
               pid_t keeper, bool spreads) {
    char entry[4 * HOOK_PATH_MAX];
    snprintf(entry, sizeof entry, "BPSPOOL_HOOK=1:%d:%0*d:%d:00000:%s:%s:%s/bin/hook.so:%s",
             spreads ? 2 : 3, HOOK_PID_DIGITS, 0, keeper, attempt, table, agent, agent);
    return !strpbrk(agent, " :$") && hook_environment_read(hook, (char *[]){entry, NULL}) &&
           access(hook->folder, W_OK) == 0 && access(hook->library, R_OK) == 0;
}

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

/* Before Linux 5.3, one that has ended counts as running until its parent has waited for it. */
static bool is_running(pid_t pid) {
    if (pid <= 0) return false;
    struct pollfd process = {(int)syscall(SYS_pidfd_open, pid, 0), POLLIN, 0};
    if (process.fd < 0) return errno != ESRCH && syscall(SYS_kill, pid, 0) == 0;
    bool running = poll(&process, 1, 0) == 0;
    close(process.fd);
    return running;
}

bool descendants_borrow_slot(const struct hook_environment *hook) {
    struct rlimit size; /* Past `ulimit -f` the write would be fatal. */
    if (getrlimit(RLIMIT_FSIZE, &size) < 0 || size.rlim_cur < LENDER_PLACES * sizeof(pid_t))
        return false;
    char path[HOOK_PATH_MAX];
    stpcpy(stpcpy(path, hook->folder), "/borrowers");
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    pid_t borrower = 0, self = getpid();
    off_t place = hook->lender % LENDER_PLACES * sizeof borrower;
    struct flock lock = {.l_type = F_WRLCK, .l_start = place, .l_len = sizeof borrower};
    bool borrowed = fcntl(fd, F_SETLK, &lock) == 0 && pread(fd, &borrower, sizeof borrower, place) >= 0 &&
                     !is_running(borrower) && pwrite(fd, &self, sizeof self, place) > 0;
    close(fd);
    return borrowed;
}

void descendants_trace(const struct hook_environment *hook, const char *path, char *const argv[],
                 const char *reason) {
    close(open(hook->trace, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
    trace_started(hook->trace, &(struct trace_start){trace_now(), getpid(), getppid(),
                                                       hook->attempt, path, reason, argv});
}

void descendants_exec(struct hook_environment *hook, const char *path, char *const argv[],
                char *const environment[]) {
    struct route route = {.hook = hook, .path = path, .argv = argv,
                          .environment = environment, .mode = ROUTE_STAY};
    hook_environment_set_lender(hook, getpid());
    errno = route_follow(&route);
}
