/* The keeper: runs one program on a node for its ghost, and outlives its agent if need be.

       keeper NODE AGENT_DIRECTORY [SHARED_TREE...] -- [NAME=VALUE...]

   Descriptor 4 is a listening socket, on which each connection is a new circuit to the ghost. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launch.h"
#include "launcher.h"
#include "offspring.h"
#include "sight.h"
#include "stream.h"
#include "tree.h"
#include "view.h"
#include "waiting.h"

enum { LISTENER_FD = 4 };

static enum { DESCRIBING, PREPARING, RUNNING, SETTLING, LINGERING, LAST_SETTLING, DONE } phase;
static struct ending ending;
static uint64_t forwarded; /* Every signal that the ghost has passed on. */
static uint64_t unaimed;   /* Those that may have been sent to its whole group. */
static int64_t continues;
static bool halted; /* On the ghost's or the agent's word, so the ghost need not be told. */
static bool has_children, ghost_gone;

static _Noreturn void quit(void) {
    tree_finish();
    offspring_forget();
    _exit(0);
}

static void deliver(int signal, enum message_type aim) {
    if (signal < 1 || signal > 64)
        return;
    forwarded |= signal_bit(signal);
    unaimed |= aim == MESSAGE_SIGNAL ? signal_bit(signal) : 0;
    continues += signal == SIGCONT;
    if (signal == SIGCONT && halted)
        tree_signal(SIGCONT, 0);
    else if (launch.pid && (aim == MESSAGE_GROUP_SIGNAL || phase != RUNNING))
        tree_signal(signal, launch.group);
    else if (launch.pid)
        kill(launch.pid, signal);
    halted &= signal != SIGCONT;
}

static void on_message(const struct message *message) {
    if (message->type <= MESSAGE_ORIGIN) {
        if (phase == DESCRIBING)
            launch_add(message);
    } else if (message->type == MESSAGE_WITNESS) {
        sight_check(message);
    } else if (message->type == MESSAGE_START) {
        if (phase != DESCRIBING || message->length != sizeof launch.context)
            return launch_refuse("%s runs another build of bpspool; upgrade it", launch.node);
        memcpy(&launch.context, message->data, sizeof launch.context);
        if (view_unfit())
            return launch_refuse("%s", view_unfit());
        streams_open();
        phase = PREPARING;
    } else if (message->type >= MESSAGE_SIGNAL && message->type <= MESSAGE_SOLE_SIGNAL) {
        deliver(message->value, message->type);
    } else {
        streams_on_message(message);
    }
}

static void on_notice(const char *packet, size_t length) {
    (void)length;
    if (packet[0] == LETTER_STOPPED && phase == RUNNING) {
        halted = true;
        tree_signal(SIGSTOP, 0);
    }
    if (packet[0] == LETTER_GONE) {
        if (phase != LINGERING)
            quit();
        ghost_gone = true;
        streams_close();
    }
}

static void on_program_end(int status, const struct rusage *usage) {
    ending = (struct ending){
        .wait_status = status,
        .survived = forwarded & ~(WIFSIGNALED(status) ? signal_bit(WTERMSIG(status)) : 0),
        .user_microseconds = usage->ru_utime.tv_sec * 1000000LL + usage->ru_utime.tv_usec,
        .system_microseconds = usage->ru_stime.tv_sec * 1000000LL + usage->ru_stime.tv_usec,
        .peak_kilobytes = usage->ru_maxrss,
    };
    phase = SETTLING;
    if (WIFSIGNALED(status) && unaimed & signal_bit(WTERMSIG(status)))
        tree_signal(WTERMSIG(status), launch.group);
}

/* What the program wrote before it stopped, or signalled its parent, must arrive before that. */
static void tell_after_output(int type, int64_t value) {
    streams_pump();
    channel_tell(type, 0, value);
}

static void reap(void) {
    struct rusage usage;
    int status;
    pid_t pid;
    while ((pid = wait4(-1, &status, WNOHANG | WUNTRACED | __WALL, &usage)) > 0) {
        if (pid != launch.pid || phase != RUNNING)
            continue;
        if (!WIFSTOPPED(status))
            on_program_end(status, &usage);
        else if (!terminal_on_stop(WSTOPSIG(status)) && !halted)
            tell_after_output(MESSAGE_STOPPED, continues);
    }
    has_children = pid == 0;
}

static void on_signals(int signals) {
    struct signalfd_siginfo batch[8];
    ssize_t size = read(signals, batch, sizeof batch);
    for (struct signalfd_siginfo *info = batch; size > 0; size -= sizeof *info, info++) {
        int signal = info->ssi_signo;
        bool from_program = info->ssi_code == SI_USER && (pid_t)info->ssi_pid == launch.pid;
        if (from_program && phase == RUNNING)
            tell_after_output(MESSAGE_SIGNAL, signal);
        else if (signal == TREE_KILL)
            quit();
        else if (tree_obey(signal))
            halted = signal == TREE_STOP;
        else if (signal == SIGCHLD)
            reap();
    }
}

static void start(void) {
    launch_start();
    streams_hand_over();
    phase = launch.pid ? RUNNING : DONE;
    has_children = true;
    for (int signal = 1; launch.pid && signal <= 64; signal++)
        if (forwarded & signal_bit(signal))
            kill(launch.pid, signal);
}

static void advance(void) {
    static bool first = true;
    if (phase == PREPARING && !launch.refused && !streams_awaited())
        start();
    if (phase == SETTLING && !(first = streams_settle(first)))
        return;
    if (phase == SETTLING) {
        offspring_report(true);
        ending.descendants = has_children;
        channel_send(MESSAGE_ENDED, 0, 0, &ending, sizeof ending);
        phase = has_children ? LINGERING : DONE;
    }
    if (phase == LINGERING && !has_children)
        phase = LAST_SETTLING;
    if (phase == LAST_SETTLING && (first = streams_settle(first))) {
        offspring_report(true);
        channel_tell(MESSAGE_EMPTIED, 0, 0);
        phase = DONE;
    }
    if (phase == DONE && ghost_gone)
        quit();
}

static void read_arguments(char **argv) {
    char **divider = argv;
    while (*divider && strcmp(*divider, "--") != 0)
        divider++;
    if (!*divider || divider - argv < 3) {
        fputs("keeper: only an agent starts this program\n", stderr);
        _exit(2);
    }
    *divider = NULL;
    launch = (struct launch){.node = argv[1], .agent = argv[2]};
    launch.shared = argv + 3;
    launch.variables = divider + 1;
}

static int prepare(void) {
    for (int fd = 0; fd <= LISTENER_FD; fd++)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    sigset_t all;
    sigfillset(&all);
    int signals = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signals < 0)
        record_fail("watch for", "signals");
    return signals;
}

int main(int argc, char **argv) {
    static const struct listener listener = {on_message, on_notice};
    (void)argc;
    read_arguments(argv);
    launcher_enter();
    int signals = prepare();
    double lease_end = 0;
    for (short signalled = 0, called = POLLIN;;) {
        if (signalled)
            on_signals(signals);
        int circuit = called ? accept4(LISTENER_FD, NULL, NULL, SOCK_CLOEXEC) : -1;
        if (circuit >= 0)
            channel_attach(circuit);
        channel_receive(&listener);
        advance();
        if (phase != DONE) {
            streams_pump();
            offspring_report(false);
        }
        channel_flush();
        double now = monotonic_seconds();
        if (now >= lease_end && (lease_end = now + tree_lease_left()) <= now)
            quit();
        wait_at_most(lease_end - now);
        wait_for(signals, POLLIN, &signalled);
        wait_for(LISTENER_FD, POLLIN, &called);
        wait_now();
    }
}
