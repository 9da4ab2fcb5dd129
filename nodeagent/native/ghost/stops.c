#include "stops.h"

#include "program.h"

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

/* A stop would discard a pending CONT. In an orphaned process group the kernel drops all stop signals
   but STOP, so there the program would not have stopped either. */
void stops_follow(void) {
    if (!is_stopped || program.ended || !channel_attached() || is_continued())
        return;
    bool stops = channel_signal_on_input(SIGCONT);
    if (stops) {
        sighandler_t former = signal(stop_signal, SIG_DFL);
        raise_unblocked(stop_signal);
        signal(stop_signal, former);
    }
    channel_signal_on_input(0);
    if (stops && stop_signal != SIGSTOP && !is_continued()) {
        continues++;
        is_stopped = false;
        channel_tell(MESSAGE_SOLE_SIGNAL, 0, SIGCONT);
        channel_flush();
    }
}

void stops_begin_again(int count) {
    continues = count;
    is_stopped = false;
}
