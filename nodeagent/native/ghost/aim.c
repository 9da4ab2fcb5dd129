#include "aim.h"

#include <unistd.h>

#include "errand.h"
#include "trace.h"
#include "trace_reader.h"

enum { RECENT_BYTES = 16 << 10, RECENT_MICROSECONDS = 2000000 };

static const struct signalfd_siginfo *received;
static enum message_type aim;
static int64_t since;

/* A hooked sender writes its record before it sends. */
static void on_record(const struct trace_record *record) {
    if (record->kind != 'K' || record->time < since || record->fields[0] != received->ssi_signo)
        return;
    if (record->fields[2] == getpgrp())
        aim = MESSAGE_GROUP_SIGNAL;
    else if (record->fields[1] == getpid() && record->pid == received->ssi_pid)
        aim = MESSAGE_SOLE_SIGNAL;
}

enum message_type aim_of(const struct signalfd_siginfo *info) {
    if (info->ssi_code == SI_KERNEL && info->ssi_signo != SIGALRM && info->ssi_signo != SIGXCPU)
        return MESSAGE_GROUP_SIGNAL; /* From the terminal. */
    received = info;
    aim = MESSAGE_SIGNAL;
    since = trace_now() - RECENT_MICROSECONDS;
    off_t length = trace_length(errand.trace);
    trace_read(errand.trace, length > RECENT_BYTES ? length - RECENT_BYTES : 0, on_record);
    return aim;
}
