#include "brood.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "route.h"
#include "trace.h"

/* The file `heirs` has a pid for each elder. Two that meet in one place only ask the hub more. */
enum { HEIR_PLACES = 4093 };

bool brood_arm(struct arming *arming, const char *agent, const char *attempt, const char *table,
               pid_t keeper) {
    char entry[4 * ARMING_PATH_MAX];
    snprintf(entry, sizeof entry, "BPSPOOL_HOOK=1:2:%0*d:%d:0:%s:%s:%s/bin/hook.so:%s",
             ARMING_ELDER_DIGITS, 0, keeper, attempt, table, agent, agent);
    return !strpbrk(agent, " :$") && arming_read(arming, (char *[]){entry, NULL}) &&
           access(arming->brood, W_OK) == 0 && access(arming->hook, R_OK) == 0;
}

static bool is_running(pid_t pid) {
    struct pollfd process = {pid > 0 ? (int)syscall(SYS_pidfd_open, pid, 0) : -1, POLLIN, 0};
    bool running = process.fd >= 0 && poll(&process, 1, 0) == 0;
    close(process.fd);
    return running;
}

bool brood_inherit(const struct arming *arming) {
    struct rlimit size; /* Past `ulimit -f` the write would be fatal. */
    if (getrlimit(RLIMIT_FSIZE, &size) < 0 || size.rlim_cur < HEIR_PLACES * sizeof(pid_t))
        return false;
    char path[ARMING_PATH_MAX];
    stpcpy(stpcpy(path, arming->brood), "/heirs");
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    pid_t heir = 0, self = getpid();
    off_t place = arming->elder % HEIR_PLACES * sizeof heir;
    struct flock lock = {.l_type = F_WRLCK, .l_start = place, .l_len = sizeof heir};
    bool inherited = fcntl(fd, F_SETLK, &lock) == 0 && pread(fd, &heir, sizeof heir, place) >= 0 &&
                     !is_running(heir) && pwrite(fd, &self, sizeof self, place) > 0;
    close(fd);
    return inherited;
}

void brood_trace(const struct arming *arming, const char *path, char *const argv[],
                 const char *reason) {
    close(open(arming->trace, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
    trace_started(arming->trace, &(struct trace_start){trace_now(), getpid(), getppid(),
                                                       arming->attempt, path, reason, argv});
}

void brood_exec(struct arming *arming, const char *path, char *const argv[],
                char *const environment[]) {
    struct route route = {.arming = arming, .path = path, .argv = argv,
                          .environment = environment, .mode = ROUTE_STAY};
    arming_set_elder(arming, getpid());
    errno = route_follow(&route);
}
