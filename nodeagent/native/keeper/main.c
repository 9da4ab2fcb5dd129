/* The keeper: runs one program on a node for its ghost, and outlives its agent if need be.

   Its order (lib/root/order.h) describes the node. Descriptor 4 is a listening socket, on which
   each connection from the agent opens with one control message of nodeagent/moving/messages.py. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "calls.h"
#include "failure.h"
#include "fields.h"
#include "keeper_call.h"
#include "launch.h"
#include "launcher.h"
#include "measuring.h"
#include "order.h"
#include "children.h"
#include "connectors.h"
#include "path_check.h"
#include "pid_namespace.h"
#include "proxy.h"
#include "record.h"
#include "socket_calls.h"
#include "stops.h"
#include "stream.h"
#include "trace.h"
#include "tree.h"
#include "view.h"
#include "view_control.h"
#include "waiting.h"

enum { LISTENER_FD = 4, CONTROL_MILLISECONDS = 5000, SHORT_MILLISECONDS = 3 };

static enum { DESCRIBING, PREPARING, RUNNING, SETTLING, LINGERING, LAST_SETTLING, DONE } phase;
static struct ending ending;
static uint64_t forwarded; /* Every signal that the ghost has passed on. */
static uint64_t ambiguous;   /* Those that may have been sent to its whole group. */
static int64_t continues;
static bool halted; /* On the ghost's or the agent's word, so the ghost need not be told. */
static int asked_to_stop;    /* By this signal from the ghost, since the last CONT. */
static bool group_may_be_stopped;
static bool has_children, ghost_gone, lacks_pids;
static double patience, give_up_at;

static _Noreturn void quit(void) {
    tree_finish();
    children_forget();
    _exit(0);
}

/* Its locks have gone with the view, and it may have taken the errors that followed for answers. */
static void end_if_view_is_lost(void) {
    char line[512];
    if (!launch.pid || phase == DONE || !view_is_lost())
        return;
    tree_signal(SIGKILL, 0);
    snprintf(line, sizeof line, "%s " VIEW_LOST_LINE "; run the job again", launch.node);
    channel_send(MESSAGE_FAILURE, 0, 1, line, strlen(line));
    channel_flush();
    quit();
}

static void deliver(int signal, enum message_type target) {
    if (signal < 1 || signal > 64)
        return;
    if (target == MESSAGE_OUTSIDE_SIGNAL && phase == RUNNING && !(forwarded & signal_bit(signal)))
        children_explain_signal(signal);
    forwarded |= signal_bit(signal);
    ambiguous |= target == MESSAGE_SIGNAL || target == MESSAGE_OUTSIDE_SIGNAL ? signal_bit(signal) : 0;
    continues += signal == SIGCONT;
    if (signal_asks_to_stop(signal)) {
        asked_to_stop = signal;
        group_may_be_stopped |= target == MESSAGE_GROUP_SIGNAL;
    } else if (signal == SIGCONT) {
        target = group_may_be_stopped ? MESSAGE_GROUP_SIGNAL : target;
        asked_to_stop = group_may_be_stopped = false;
    }
    if (signal == SIGCONT && halted)
        tree_signal(SIGCONT, 0);
    else if (launch.pid && (target == MESSAGE_GROUP_SIGNAL || phase != RUNNING))
        tree_signal(signal, launch.group);
    else if (launch.pid)
        kill(launch.pid, signal);
    halted &= signal != SIGCONT;
}

static void on_message(const struct message *message) {
    if (message->type <= MESSAGE_ORIGIN) {
        if (phase == DESCRIBING)
            launch_add(message);
    } else if (message->type == MESSAGE_PATH_CHECK) {
        path_check(message);
    } else if (message->type == MESSAGE_DIGEST) {
        path_check_digest(message);
    } else if (message->type == MESSAGE_START) {
        if (phase != DESCRIBING || message->length != sizeof launch.context)
            return launch_refuse("%s runs another build of bpspool; upgrade it", launch.node);
        memcpy(&launch.context, message->data, sizeof launch.context);
        if (view_unfit())
            return launch_refuse("%s", view_unfit());
        if (lacks_pids)
            return launch_refuse("%s could not give it the job's pids", launch.node);
        streams_open();
        phase = PREPARING;
    } else if (message->type >= MESSAGE_SIGNAL && message->type <= MESSAGE_OUTSIDE_SIGNAL) {
        deliver(message->value, message->type);
    } else if (message->type == MESSAGE_CONTINUED) {
        stops_on_answer(message->value);
    } else {
        streams_on_message(message);
    }
}

static void pause_program(bool stopped) {
    if (stopped && stops_explain_ghost())
        return;
    if (phase == RUNNING && (stopped || halted)) {
        halted = stopped;
        tree_signal(stopped ? SIGSTOP : SIGCONT, 0);
    }
}

static void dismiss(bool whole) {
    if (whole || phase != LINGERING)
        quit();
    ghost_gone = true;
    streams_close();
}

/* The script goes on when this process has gone, so no write may still be on its way then. */
static _Noreturn void quit_in_step_with_view(void) {
    tree_kill(0, NULL);
    while (!view_flush() && tree_lease_left() > 0)
        continue;
    quit();
}

/* The byte promises the agent another keeper, so this one must take no further call. */
static void make_way_for_next(int connection) {
    tree_finish();
    children_forget();
    if (record.emptied && send(connection, "", 1, MSG_NOSIGNAL) == 1)
        proxy_pass_on();
    _exit(0);
}

/* By this address `bpspool ps` tells whose program it is. */
static void take_name(struct value ghost) {
    static bool has_name;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t size;
    const char *name = value_bytes(ghost, &size);
    if (has_name || !name || size > 32)
        return;
    int length = sprintf(address.sun_path + 1, "bpspool-keeper-%.*s", (int)size, name);
    int holder = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bind(holder, (void *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length);
    has_name = true;
}

/* The agent sends straight after it has connected. */
static void on_agent_calls(void) {
    uint8_t packet[256];
    int connection = accept4(LISTENER_FD, NULL, NULL, SOCK_CLOEXEC);
    if (connection < 0)
        return;
    poll(&(struct pollfd){connection, POLLIN, 0}, 1, CONTROL_MILLISECONDS);
    ssize_t length = recv(connection, packet, sizeof packet, MSG_DONTWAIT);
    struct value message = {packet, packet + (length > 0 ? length : 0)};
    struct value type = field(message, "type");
    if (value_is(type, "Carry")) {
        take_name(field(message, "ghost"));
        return channel_attach(connection);
    }
    if (value_number(field(message, "reusable")) && phase == DONE && proxy_repeats())
        make_way_for_next(connection);
    if (value_number(field(message, "awaited")) && phase != LINGERING)
        quit_in_step_with_view();
    close(connection);
    if (value_is(type, "Pause"))
        pause_program(value_number(field(message, "stopped")));
    if (value_is(type, "KeepAlive"))
        give_up_at = 0;
    if (value_is(type, "Dismiss"))
        dismiss(value_number(field(message, "whole")));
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
    failure_judge(&ending, forwarded);
    if (WIFSIGNALED(status) && ambiguous & signal_bit(WTERMSIG(status)))
        tree_signal(WTERMSIG(status), launch.group);
}

/* What the program wrote before it signalled its parent or its group must arrive before that. */
static void tell_after_output(int type, int64_t value) {
    streams_pump();
    channel_tell(type, 0, value);
}

/* The rest of the program's process group is around its ghost. */
static void pass_on_group_signal(int note) {
    if (note >> HOOK_SIGNAL_BITS == launch.group)
        tell_after_output(MESSAGE_GROUP_SIGNAL, note & ((1 << HOOK_SIGNAL_BITS) - 1));
}

/* As with a fatal signal, one that may have been meant for the group is taken to be. */
static void on_program_stop(int signal) {
    bool was_asked = signal == asked_to_stop;
    if ((!was_asked && terminal_on_stop(signal)) || halted)
        return;
    if (was_asked && ambiguous & signal_bit(signal) && !group_may_be_stopped) {
        group_may_be_stopped = true;
        tree_signal(SIGSTOP, launch.group);
    }
    stops_note_stop(signal, continues);
}

static void reap(void) {
    struct rusage usage;
    int status;
    pid_t pid;
    while ((pid = wait4(-1, &status, WNOHANG | WUNTRACED | WCONTINUED | __WALL, &usage)) > 0) {
        if (WIFEXITED(status) || WIFSIGNALED(status))
            socket_calls_on_end(pid, status);
        if (pid != launch.pid || phase != RUNNING)
            continue;
        if (!WIFSTOPPED(status))
            stops_note_going();
        if (WIFEXITED(status) || WIFSIGNALED(status))
            on_program_end(status, &usage);
        else if (WIFSTOPPED(status))
            on_program_stop(WSTOPSIG(status));
    }
    has_children = pid == 0;
}

static void on_signals(int signals) {
    struct signalfd_siginfo batch[8];
    ssize_t size = read(signals, batch, sizeof batch);
    for (struct signalfd_siginfo *info = batch; size > 0; size -= sizeof *info, info++) {
        int signal = info->ssi_signo;
        bool from_program = info->ssi_code == SI_USER && (pid_t)info->ssi_pid == launch.pid;
        if (signal == TREE_KILL)
            end_if_view_is_lost();
        if (signal == HOOK_GROUP_SIGNAL && info->ssi_code == SI_QUEUE)
            pass_on_group_signal(info->ssi_int);
        else if (signal == KEEPER_CALL_SIGNAL && info->ssi_code == SI_QUEUE)
            calls_on_signal(info->ssi_int);
        else if (from_program && phase == RUNNING)
            tell_after_output(MESSAGE_SIGNAL, signal);
        else if (signal == TREE_KILL)
            quit();
        else if (tree_obey(signal))
            halted = signal == TREE_STOP;
        else if (signal == SIGCHLD)
            reap();
    }
}

static void start(int signals) {
    failure_prepare();
    launch_start();
    streams_hand_over();
    phase = launch.pid ? RUNNING : DONE;
    has_children = true;
    for (int signal = 1; launch.pid && signal <= 64; signal++)
        if (forwarded & signal_bit(signal))
            kill(launch.pid, signal);
    /* A short program's start and end then pass the agents together. Input waits for the start. */
    bool may_wait = launch.pid && !streams_take_input();
    if (may_wait && poll(&(struct pollfd){signals, POLLIN, 0}, 1, SHORT_MILLISECONDS) > 0)
        on_signals(signals);
}

static void report_on_files(void) {
    streams_report_lost_writes();
    end_if_view_is_lost();
}

/* As a line of the trace (nodeagent/protocol/trace.py). Under a second is not worth one. */
static void report_view_time(void) {
    char line[96];
    double seconds = view_waited();
    int length = snprintf(line, sizeof line, "V\t%lld\t0\t%.0f\n", (long long)trace_now(), seconds * 1e6);
    if (seconds >= 1)
        channel_send(MESSAGE_TRACE, 0, 0, line, length);
}

static void advance(int signals) {
    static bool first = true;
    if (phase == PREPARING && !launch.refused && !streams_awaited() && !path_checks_awaited())
        start(signals);
    if (phase == SETTLING && has_children && connectors_are_finishing())
        return;
    if (phase == SETTLING && !(first = streams_settle(first)))
        return;
    if (phase == SETTLING) {
        report_on_files();
        children_report(true);
        report_view_time();
        ending.descendants = has_children;
        channel_send(MESSAGE_ENDED, 0, 0, &ending, sizeof ending);
        phase = has_children ? LINGERING : DONE;
    }
    if (phase == LINGERING && !has_children)
        phase = LAST_SETTLING;
    if (phase == LAST_SETTLING && (first = streams_settle(first))) {
        report_on_files();
        children_report(true);
        channel_tell(MESSAGE_EMPTIED, 0, 0);
        phase = DONE;
    }
    if (phase == DONE && ghost_gone)
        quit();
}

/* The ghost takes the program for ended soon after this, even if no agent is here to end it. */
static void quit_if_abandoned(double now) {
    if (channel_attached() || ghost_gone) {
        give_up_at = 0;
        return;
    }
    give_up_at = give_up_at ?: now + patience;
    if (now >= give_up_at)
        quit();
    wait_at_most(give_up_at - now);
}

static void read_order(void) {
    patience = order_number("patience");
    launch = (struct launch){
        .node = order_text("node"),
        .agent = order_text("agent"),
        .shared = order_list("shared"),
        .system_trees = order_list("system_trees"),
        .package_trees = order_list("package_trees"),
        .variables = order_list("variables"),
    };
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

int main(void) {
    launcher_begin();
    lacks_pids = !pid_namespace_become_owner();
    read_order();
    int signals = prepare();
    double lease_end = 0;
    for (short signalled = 0, called = POLLIN;;) {
        if (signalled)
            on_signals(signals);
        if (called)
            on_agent_calls();
        channel_receive(on_message);
        advance(signals);
        if (phase != DONE) {
            streams_pump();
            children_report(false);
        }
        calls_serve();
        socket_calls_serve();
        if (phase == RUNNING)
            measuring_report();
        channel_flush();
        double now = monotonic_seconds();
        if (now >= lease_end && (lease_end = now + tree_lease_left()) <= now)
            quit();
        wait_at_most(lease_end - now);
        quit_if_abandoned(now);
        wait_for(signals, POLLIN, &signalled);
        wait_for(LISTENER_FD, POLLIN, &called);
        wait_now();
    }
}
