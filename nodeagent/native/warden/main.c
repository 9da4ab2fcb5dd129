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

#include "hook_environment.h"
#include "drop_pages.h"
#include "launcher.h"
#include "order.h"
#include "scoreboard.h"
#include "trace.h"
#include "tree.h"
#include "view.h"
#include "view_control.h"
#include "warden.h"

enum { CLIENT_DIED = TREE_CONTINUE - 1, MAX_EXPORTS = 64 << 10, NOT_ENDED = -1 };
enum { NEW_TIMEOUT = CLIENT_DIED }; /* The agent queues it, with the seconds as its value. */
#define NEVER 1e18
#define LONG_WAIT 0.05
#define SHORT_STEP 1.0 /* Beside a longer one, the start of a new warden costs nothing. */
#define GRACE_SECONDS 0.5 /* The client waits this long for what the script has left running. */

static struct client client;
static pid_t program;
static int status = NOT_ENDED;
static int bell = -1;
static struct hook_environment hook;
static bool is_traced;
static double began, timeout, warning;
static bool doomed, told_to_end, has_children = true;
static bool is_small; /* It has dropped its pages. */

static double deadline(const char *name) {
    return order_number(name) > 0 ? tree_clock() + order_number(name) : NEVER;
}

static double least(double a, double b) { return a < b ? a : b; }

bool is_interrupt(int number) {
    return number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT;
}

static void signal_group(int number) {
    told_to_end |= is_interrupt(number);
    if (is_traced && status == NOT_ENDED) /* So it reaches moved programs' children too. */
        scoreboard_note_signal(hook.scoreboard, -getpgid(program), number);
    if (status != NOT_ENDED)
        tree_signal(number, 0);
    else if (client.pid) /* The client shares the group, and the rest of its pipeline too. */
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
            return has_children = pid == 0;
        if (pid == program && status == NOT_ENDED)
            status = found;
        record_note_peak(usage.ru_maxrss);
        if (is_traced)
            trace_reaped(hook.trace, pid, found, &usage);
    }
}

/* Returns the signal, or 0 when the time has passed or sooner. */
static int await_signal(double seconds, siginfo_t *info) {
    sigset_t all;
    sigfillset(&all);
    seconds = seconds < 0 ? 0 : least(seconds, is_small ? 86400 : LONG_WAIT);
    struct timespec time = {seconds, (seconds - (time_t)seconds) * 1e9};
    int number = sigtimedwait(&all, info, &time);
    if (number < 0 && !is_small) {
        is_small = true;
        drop_program_pages();
    }
    return number < 0 ? 0 : number;
}

static void kill_for(enum fault fault) {
    if (!record.fault)
        record.fault = fault;
    tree_signal(SIGKILL, 0);
}

static bool program_runs(void) { return status == NOT_ENDED; }

static bool leftovers_run(void) { return has_children && !doomed; }

static void watch(bool (*runs)(void), double until) {
    while (runs() && tree_clock() < until) {
        double wait = least(least(least(timeout, warning), until) - tree_clock(), tree_lease_left());
        siginfo_t info = {0};
        int number = await_signal(doomed ? 0.1 : wait, &info);
        if (number == SIGCHLD)
            reap();
        else if (number == TREE_KILL)
            doomed = true;
        else if (number == NEW_TIMEOUT && info.si_code == SI_QUEUE)
            timeout = info.si_value.sival_ptr ? began + (intptr_t)info.si_value.sival_ptr : NEVER;
        else if (!number || number == CLIENT_DIED || tree_obey(number))
            ;
        else if (info.si_code != SI_QUEUE && (!client.pid || info.si_pid != client.pid))
            signal_group(number);
        else if (program_runs())
            kill(program, number);
        if (!runs())
            break;
        if (tree_clock() >= warning) {
            warning = NEVER;
            signal_group(SIGUSR1);
        }
        enum fault fault = client.pid && getppid() != client.pid ? FAULT_DETACHED
                           : tree_clock() >= timeout             ? FAULT_TIMEOUT
                           : tree_lease_left() <= 0              ? FAULT_LOST
                                                                 : FAULT_NONE;
        if (doomed || fault)
            kill_for(doomed ? FAULT_NONE : fault);
        doomed |= fault != FAULT_NONE;
    }
}

static bool ring_bell(void) {
    return write(bell, "", 1) > 0 || errno == EAGAIN; /* A full pipe wakes the agent as well. */
}

/* As on a laptop, the client returns with the script, and what that has left running goes on. */
static void watch_leftovers(void) {
    watch(leftovers_run, tree_clock() + GRACE_SECONDS);
    if (leftovers_run() && !told_to_end && proxy_dismiss(status)) {
        client.pid = 0;
        leftovers_name();
        record.wait_status = status;
        record.goes_on = 1;
        record_save();
        ring_bell(); /* An agent that is down reads the record when it starts. */
        watch(leftovers_run, NEVER);
        record.detail[0] = 0;
    }
    if (doomed || (told_to_end && record.goes_on))
        status = SIGKILL;
}

static void watch_program(void) {
    began = tree_clock();
    timeout = deadline("timeout");
    warning = deadline("warning");
    watch(program_runs, NEVER);
    /* A KILL of the client's whole group ends the program before the client's death is told. */
    if (client.pid && !doomed && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
        for (int round = 0; round < 20 && getppid() == client.pid; round++)
            usleep(1000);
        if (getppid() != client.pid)
            record.fault = FAULT_DETACHED;
    }
    if (proxy_exists() && !record.fault && leftovers_run())
        watch_leftovers();
    else if (told_to_end && !record.fault)
        watch(leftovers_run, tree_clock() + order_number("grace"));
    if (doomed)
        tree_kill(0, NULL);
}

/* A step that does not sweep may leave daemons, which need a subreaper until the attempt ends. */
static void watch_daemons(void) {
    record_save();
    if (!ring_bell())
        return;
    while (reap() && tree_lease_left() > 0) {
        int number = await_signal(tree_lease_left(), NULL);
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

static void check_for_results(bool failed) {
    const char *scratch = order_text("scratch");
    failed |= is_traced && scoreboard_says_failed(hook.scoreboard);
    bool wanted = order_number("keep") || (failed && order_number("keep_if_failed"));
    record.scratch_kept = scratch && wanted && scratch_has_results(scratch);
}

static void remove_scratch(void) {
    if (!order_number("last"))
        return;
    if (record.scratch_kept)
        scratch_trim(order_text("scratch"));
    else
        record.scratch_removed = scratch_remove(order_text("scratch"));
}

static void collect_view_failure(void) {
    char text[VIEW_FAILURE_MAX];
    if (record.fault || !order_number("view"))
        return;
    if (view_failure(text)) {
        record.fault = FAULT_PROGRAM;
        status = status ? status : W_EXITCODE(1, 0);
        snprintf(record.detail, sizeof record.detail, "%.770s", text);
    } else if (view_is_lost()) {
        record.fault = FAULT_LOST;
        snprintf(record.detail, sizeof record.detail, "its node " VIEW_LOST_LINE);
    }
}

/* Returns whether another step has been ordered. */
static bool run_step(void) {
    status = NOT_ENDED, has_children = true, is_small = false;
    if (order_number("view"))
        view_refresh();
    program = start_program(&client);
    /* Outside the client's session, neither the terminal's signals nor a KILL of the client's group
       reach the warden. */
    if (client.pid)
        setsid();
    is_traced = hook_environment_read(&hook, order_list("environment"));
    watch_program();
    start_collect_fault();
    collect_view_failure();
    bool was_plain = !has_children && !doomed && !told_to_end && tree_clock() < began + SHORT_STEP;
    if (order_number("sweeps") && !record.fault && leftovers_run())
        leftovers_name();
    if (order_number("sweeps"))
        record.emptied = tree_kill(0, NULL);
    else
        record.emptied = !reap();
    if (!delivery_finish() && !status)
        status = W_EXITCODE(1, 0);
    if (status && !doomed && !record.fault) /* A disk that hangs must not delay a kill. */
        disks_name_full(&client, is_traced ? &hook : NULL);
    collect_exports();
    check_for_results(status || record.fault);
    record.wait_status = status;
    record.ended = 1;
    record_save(); /* Removal may take long. */
    bool is_spare = was_plain && !record.fault && spare_is_wanted();
    if (is_spare && scratch_is_untouched(order_text("scratch")))
        return spare_await_step(true);
    remove_scratch();
    if (record.emptied || order_number("sweeps") || client.pid) {
        record_save();
    } else {
        watch_daemons();
        tree_finish();
    }
    return is_spare && record.scratch_removed && spare_await_step(false);
}

void exit_as(int wait_status) {
    if (WIFSIGNALED(wait_status)) {
        prctl(PR_SET_DUMPABLE, 0);
        launcher_reset_signals();
        raise(WTERMSIG(wait_status));
    }
    _exit(WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status));
}

static _Noreturn void run_attached(const char *agent_directory, const char *attempt) {
    client.pid = getppid();
    sigset_t all, requests;
    sigemptyset(&requests);
    for (int number = CLIENT_DIED; number <= TREE_KILL; number++)
        sigaddset(&requests, number);
    sigprocmask(SIG_BLOCK, &requests, &client.blocked);
    prctl(PR_SET_PDEATHSIG, CLIENT_DIED);
    int fd = attach(agent_directory, attempt, client.pid, &bell);
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    client.ignores_children = signal(SIGCHLD, SIG_DFL) == SIG_IGN;
    record_claim(fd);
    order_load();
    tree_adopt_orphans();
    launcher_confine();
    run_step();
    exit_as(status);
}

static void run_batch(char *attempt) {
    launcher_begin();
    spare_begin(attempt);
    if (order_text("bell"))
        bell = open(order_text("bell"), O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (order_field("user").start)
        start_open_outputs_early();
    launcher_become(order_field("user").start ? "user" : "owner");
    while (run_step())
        ;
}

int main(int argc, char **argv) {
    if (argc == 4 && !strcmp(argv[1], "attach")) {
        run_attached(argv[2], argv[3]);
    } else if (argc == 4 && !strcmp(argv[1], "attach-detachable")) {
        proxy_fork();
        run_attached(argv[2], argv[3]);
    } else if (argc == 3 && !strcmp(argv[1], "run")) {
        run_batch(argv[2]);
    } else if (argc == 3 && !strcmp(argv[1], "clean")) {
        launcher_enter();
        check_for_results(false);
        remove_scratch();
        tree_finish();
    } else {
        fputs("warden: only bpspool itself starts this program; try `bpspool run`\n", stderr);
        return 2;
    }
    _exit(0);
}
