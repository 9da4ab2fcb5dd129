#include "proxy.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "record.h"
#include "tree.h"

enum { LISTENER_FD = RECORD_FD + 1, PASSED_ON = 75 };

static bool is_repeated;

bool proxy_repeats(void) { return is_repeated; }

void proxy_pass_on(void) { _exit(PASSED_ON); }

/* Returns whether another child is to follow. One that was told to die has no successor. */
static bool outlive(pid_t child) {
    sigset_t all;
    sigfillset(&all);
    bool is_killed = false;
    for (int status;;) {
        int number = sigwaitinfo(&all, NULL);
        if (number == SIGCHLD && waitpid(child, &status, WNOHANG) == child)
            return is_repeated && !is_killed && status == W_EXITCODE(PASSED_ON, 0);
        if (number > 0 && number != SIGCHLD)
            kill(child, number);
        is_killed |= number == TREE_KILL;
    }
}

void proxy_leave(bool repeats) {
    char name[16];
    prctl(PR_GET_NAME, name);
    is_repeated = repeats;
    for (pid_t child; (child = fork()); record_carry_on()) {
        if (child < 0)
            record_fail("start", "a process");
        if (!repeats)
            close(LISTENER_FD); /* It must vanish with the child. */
        prctl(PR_SET_NAME, "namespace_proxy");
        if (!outlive(child))
            _exit(0);
    }
    prctl(PR_SET_NAME, name);
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}
