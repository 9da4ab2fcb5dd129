#include "stops.h"

#include "program.h"

static int64_t continues;
static bool is_stopped;

void stops_on_message(const struct message *message) {
    is_stopped = message->type == MESSAGE_STOPPED && message->value == continues;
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

/* A STOP would discard a pending CONT. */
void stops_follow(void) {
    sigset_t pending;
    if (!is_stopped || program.ended || !channel_attached() || sigpending(&pending) < 0 ||
        sigismember(&pending, SIGCONT))
        return;
    if (channel_signal_on_input(SIGCONT))
        raise(SIGSTOP);
    channel_signal_on_input(0);
}

void stops_begin_again(int count) {
    continues = count;
    is_stopped = false;
}
