/* In an elastic job, keeps the time that programs wait for a slot from counting for `timeout` and
 * `sleep`. Both run as they are, and only their ends are put off. lib/exec/waits.h has the facts. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "hook.h"
#include "waits.h"

enum { MOST_SUBSHELLS = 16, FORKED_WITHOUT_EXEC = 0x40 };
static const double LOOK_AGAIN_SECONDS = 0.5, NEGLIGIBLE_SECONDS = 0.01;

static double began, allowed;
static struct sigaction own_action;
static pid_t sleeper;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static bool put_alarm_off(void) {
    int fd = waits_open(active_hook->folder, getpid());
    if (fd < 0) return false;
    double more = waits_are_pending(fd) ? LOOK_AGAIN_SECONDS : waits_covered(fd, began) - allowed;
    close(fd);
    if (more < NEGLIGIBLE_SECONDS) return false;
    allowed += more;
    struct timeval later = {(time_t)more, (suseconds_t)((more - (double)(time_t)more) * 1e6)};
    return setitimer(ITIMER_REAL, &(struct itimerval){.it_value = later}, NULL) == 0;
}

/* Once the limit has been reached, a later alarm is for --kill-after. */
static void on_alarm(int signal, siginfo_t *info, void *context) {
    static bool reached;
    int saved = errno;
    bool from_timer = info->si_code == SI_TIMER || info->si_code == SI_KERNEL;
    reached = reached || !from_timer || !put_alarm_off();
    errno = saved;
    if (reached && own_action.sa_flags & SA_SIGINFO) own_action.sa_sigaction(signal, info, context);
    else if (reached) own_action.sa_handler(signal);
}

/* `timeout` sets its handlers before it forks, and its timer afterwards. */
static void wrap_alarm(void) {
    struct sigaction action;
    if (sigaction(SIGALRM, NULL, &action) < 0 || action.sa_sigaction == on_alarm ||
        action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN)
        return;
    own_action = action;
    action.sa_sigaction = on_alarm;
    action.sa_flags |= SA_SIGINFO;
    sigaction(SIGALRM, &action, NULL);
}

void clocks_follow_timeout(void) {
    began = now();
    pthread_atfork(NULL, wrap_alarm, NULL);
}

void clocks_follow_sleep(void) {
    began = now();
    sleeper = getpid();
}

/* The shell of which this one is a subshell, or 0. */
static pid_t outer_shell(pid_t shell) {
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/stat", shell);
    int fd = open(text, O_RDONLY | O_CLOEXEC), parent;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length < 0 ? 0 : length] = '\0';
    const char *rest = strrchr(text, ')');
    unsigned flags;
    bool parsed = rest && sscanf(rest, ") %*c %d %*d %*d %*d %*d %u", &parent, &flags) == 2;
    return parsed && flags & FORKED_WITHOUT_EXEC ? parent : 0;
}

/* Each program that its shell has started by now gets as much of the pause as on a laptop. The
 * outermost shell's file has the waits of all its subshells. */
__attribute__((destructor)) static void sleep_on(void) {
    if (!sleeper || sleeper != getpid()) return;
    double due = now();
    pid_t shell = getppid();
    for (pid_t outer, depth = 0; depth < MOST_SUBSHELLS && (outer = outer_shell(shell)); depth++)
        shell = outer;
    int fd = waits_open(active_hook->folder, shell);
    if (fd < 0) return;
    waits_await(fd, due);
    due += waits_longest(fd, began, due);
    struct timespec end = {(time_t)due, (long)((due - (double)(time_t)due) * 1e9)};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR) {}
}
