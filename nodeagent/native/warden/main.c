/* Watches a step's program, passes signals on, and records how it ended. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "arming.h"
#include "footprint.h"
#include "launcher.h"
#include "order.h"
#include "trace.h"
#include "tree.h"
#include "warden.h"

enum { CLIENT_DIED = TREE_CONTINUE - 1, MAX_EXPORTS = 64 << 10, NOT_ENDED = -1 };
#define NEVER 1e18
#define LONG_WAIT 0.05

static struct client client;
static pid_t program;
static int status = NOT_ENDED;
static int bell = -1;
static struct arming arming;
static bool is_traced;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double deadline(const char *name) {
    return order_number(name) > 0 ? now() + order_number(name) : NEVER;
}

static double least(double a, double b) { return a < b ? a : b; }

static void signal_group(int number) {
    if (client.pid) /* The client shares the group, and the rest of its pipeline too. */
        tree_signal(number, getpgid(program));
    else if (kill(-program, number) < 0) /* It has yet to make its session. */
        kill(program, number);
}

static bool reap(void) {
    for (;;) {
        int found;
        struct rusage usage;
        pid_t pid = wait4(-1, &found, WNOHANG | __WALL, &usage);
        if (pid <= 0)
            return pid == 0;
        if (pid == program && status == NOT_ENDED)
            status = found;
        if (is_traced)
            trace_reaped(arming.trace, pid, found, &usage);
    }
}

/* Returns the signal, or 0 when the time has passed or sooner. */
static int await_signal(double seconds, pid_t *sender) {
    static bool is_small;
    sigset_t all;
    sigfillset(&all);
    seconds = seconds < 0 ? 0 : least(seconds, is_small ? 86400 : LONG_WAIT);
    struct timespec time = {seconds, (seconds - (time_t)seconds) * 1e9};
    siginfo_t info = {0};
    int number = sigtimedwait(&all, &info, &time);
    if (number < 0 && !is_small) {
        is_small = true;
        footprint_shed();
    }
    *sender = info.si_pid;
    return number < 0 ? 0 : number;
}

static void kill_for(enum fault fault) {
    if (!record.fault)
        record.fault = fault;
    tree_signal(SIGKILL, 0);
}

static void watch_program(void) {
    double timeout = deadline("timeout"), warning = deadline("warning");
    bool doomed = false;
    while (status == NOT_ENDED) {
        double wait = least(least(timeout, warning) - now(), tree_lease_left());
        pid_t sender;
        int number = await_signal(doomed ? 0.1 : wait, &sender);
        if (number == SIGCHLD)
            reap();
        else if (number == TREE_KILL)
            doomed = true;
        else if (!number || number == CLIENT_DIED || tree_obey(number))
            ;
        else if (client.pid && sender == client.pid)
            kill(program, number);
        else
            signal_group(number);
        if (status != NOT_ENDED)
            break;
        if (now() >= warning) {
            warning = NEVER;
            signal_group(SIGUSR1);
        }
        enum fault fault = client.pid && getppid() != client.pid ? FAULT_DETACHED
                           : now() >= timeout                    ? FAULT_TIMEOUT
                           : tree_lease_left() <= 0              ? FAULT_LOST
                                                                 : FAULT_NONE;
        if (doomed || fault)
            kill_for(doomed ? FAULT_NONE : fault);
        doomed |= fault != FAULT_NONE;
    }
    /* A KILL of the client's whole group ends the program before the client's death is told. */
    if (client.pid && !doomed && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
        for (int round = 0; round < 20 && getppid() == client.pid; round++)
            usleep(1000);
        if (getppid() != client.pid)
            record.fault = FAULT_DETACHED;
    }
    if (doomed)
        tree_kill(0, NULL);
}

/* A step that does not sweep may leave daemons, which need a subreaper until the attempt ends. */
static void watch_daemons(void) {
    record_save();
    if (write(bell, "", 1) < 0 && errno != EAGAIN) /* A full pipe wakes the agent as well. */
        return;
    while (reap() && tree_lease_left() > 0) {
        pid_t sender;
        int number = await_signal(tree_lease_left(), &sender);
        if (tree_obey(number) && number == TREE_KILL)
            break;
    }
}

static void collect_exports(void) {
    const char *path = order_text("exports");
    int fd = path ? open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    static char text[MAX_EXPORTS];
    ssize_t length = read(fd, text, sizeof text);
    if (length > 0 && pwrite(record_fd, text, length, RECORD_SIZE) == length)
        record.exports_length = length;
    close(fd);
}

static void remove_scratch(void) {
    if (order_number("last"))
        record.scratch_removed = scratch_remove(order_text("scratch"));
}

static void run_step(void) {
    program = start_program(&client);
    /* Outside the client's session, neither the terminal's signals nor a KILL of the client's group
       reach the warden. */
    if (client.pid)
        setsid();
    is_traced = arming_read(&arming, order_list("environment"));
    watch_program();
    start_collect_fault();
    if (order_number("sweeps"))
        record.emptied = tree_kill(0, NULL);
    else
        record.emptied = !reap();
    collect_exports();
    record.wait_status = status;
    record.ended = 1;
    record_save(); /* Removal may take long. */
    remove_scratch();
    if (record.emptied || order_number("sweeps") || client.pid) {
        record_save();
    } else {
        watch_daemons();
        tree_finish();
    }
}

static _Noreturn void exit_as_program(void) {
    if (WIFSIGNALED(status)) {
        prctl(PR_SET_DUMPABLE, 0);
        launcher_reset_signals();
        raise(WTERMSIG(status));
    }
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

static _Noreturn void run_attached(const char *agent_directory, const char *attempt) {
    client.pid = getppid();
    sigset_t all, requests;
    sigemptyset(&requests);
    for (int number = CLIENT_DIED; number <= TREE_KILL; number++)
        sigaddset(&requests, number);
    sigprocmask(SIG_BLOCK, &requests, &client.blocked);
    prctl(PR_SET_PDEATHSIG, CLIENT_DIED);
    int fd = attach(agent_directory, attempt, client.pid);
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    client.ignores_children = signal(SIGCHLD, SIG_DFL) == SIG_IGN;
    record_claim(fd);
    order_load();
    tree_adopt_orphans();
    launcher_confine();
    run_step();
    exit_as_program();
}

static void run_batch(void) {
    launcher_begin();
    if (order_text("bell"))
        bell = open(order_text("bell"), O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (order_text("user"))
        start_open_outputs_early();
    launcher_become(order_text("user") ? "user" : "owner");
    run_step();
}

int main(int argc, char **argv) {
    if ((argc == 4 || argc == 5) && !strcmp(argv[1], "attach")) {
        if (argc == 5)
            lseek(0, atoll(argv[4]), SEEK_SET);
        run_attached(argv[2], argv[3]);
    } else if (argc == 3 && !strcmp(argv[1], "run")) {
        run_batch();
    } else if (argc == 3 && !strcmp(argv[1], "clean")) {
        launcher_enter();
        remove_scratch();
        tree_finish();
    } else {
        fputs("warden: only bpspool itself starts this program; try `bpspool run`\n", stderr);
        return 2;
    }
    _exit(0);
}
