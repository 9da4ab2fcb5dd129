#include "stops.h"

#include "program.h"
#include "waiting.h"

static int64_t continues;
static bool is_stopped;
static int stop_signal;

void stops_on_message(const struct message *message) {
    is_stopped = message->type == MESSAGE_STOPPED && message->value == continues;
    bool is_mirrored = message->length == 1 && signal_asks_to_stop(*message->data) && !program.context.by_hand;
    stop_signal = is_mirrored ? *message->data : SIGSTOP;
    if (message->type == MESSAGE_CONTINUED)
        channel_tell(MESSAGE_CONTINUED, 0, message->value);
}

bool stops_on_continue(const struct signalfd_siginfo *info) {
    if (info->ssi_code >= POLL_IN && info->ssi_code <= POLL_HUP)
        return false;
    continues++;
    is_stopped = false;
    return true;
}

static void raise_unblocked(int signal) {
    sigset_t one, former;
    sigemptyset(&one);
    sigaddset(&one, signal);
    sigprocmask(SIG_UNBLOCK, &one, &former);
    raise(signal);
    sigprocmask(SIG_SETMASK, &former, NULL);
}

bool stops_on_request(int signal) {
    if (program.started && !program.ended && channel_attached())
        return true;
    if (!sigismember(&program.mask, signal))
        raise_unblocked(signal);
    return false;
}

void stops_by_terminal(bool is_on) {
    sigset_t both;
    sigemptyset(&both);
    sigaddset(&both, SIGTTIN);
    sigaddset(&both, SIGTTOU);
    if (!program.context.by_hand)
        sigprocmask(is_on ? SIG_UNBLOCK : SIG_BLOCK, &both, NULL);
}

static bool is_continued(void) {
    sigset_t pending;
    return sigpending(&pending) < 0 || sigismember(&pending, SIGCONT);
}

static bool take_signal(const sigset_t *wanted, struct signalfd_siginfo *taken) {
    siginfo_t info;
    if (sigtimedwait(wanted, &info, &(struct timespec){0}) < 0)
        return false;
    *taken = (struct signalfd_siginfo){.ssi_signo = info.si_signo, .ssi_code = info.si_code, .ssi_pid = info.si_pid};
    return true;
}

/* It is taken at once, since the next request to stop would discard it. The signals that have come
   during the stop go before it, so that the program meets them before it runs. */
static bool forward_continue(void (*forward)(const struct signalfd_siginfo *)) {
    struct signalfd_siginfo continued, other;
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGCONT);
    if (!take_signal(&wanted, &continued))
        return false;
    for (int signal = 1; signal < NSIG; signal++)
        (signal == SIGCONT || signal_asks_to_stop(signal) ? sigdelset : sigaddset)(&wanted, signal);
    while (take_signal(&wanted, &other))
        forward(&other);
    forward(&continued);
    return true;
}

/* A stop would discard a pending CONT. In an orphaned process group the kernel drops all stop signals
   but STOP, so there the program would not have stopped either. */
void stops_follow(void (*forward)(const struct signalfd_siginfo *)) {
    if (!is_stopped || program.ended || !channel_attached() || is_continued())
        return;
    bool stops = channel_signal_on_input(SIGCONT);
    if (stops) {
        sighandler_t former = signal(stop_signal, SIG_DFL);
        raise_unblocked(stop_signal);
        signal(stop_signal, former);
    }
    channel_signal_on_input(0);
    if (!stops)
        return;
    if (!forward_continue(forward) && stop_signal != SIGSTOP) {
        continues++;
        is_stopped = false;
        channel_tell(MESSAGE_SOLE_SIGNAL, 0, SIGCONT);
    }
    wait_at_most(0);
}

void stops_begin_again(int count) {
    continues = count;
    is_stopped = false;
}
