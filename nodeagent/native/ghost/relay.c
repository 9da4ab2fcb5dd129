#include "relay.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "aim.h"
#include "circuit.h"
#include "errand.h"
#include "onward.h"
#include "retry.h"
#include "stream.h"
#include "trace.h"
#include "waiting.h"
#include "witnesses.h"

/* `timeout` signals its child and then its group. A local program sees the two as one. */
enum { SIGNALS_MERGE_MICROSECONDS = 5000 };
static const double HEAD_START_SECONDS = 0.1;

static const struct stream_class *const CLASSES[STREAM_KINDS] = {
    [STREAM_INPUT] = &INPUT_CLASS,       [STREAM_OUTPUT] = &OUTPUT_CLASS,
    [STREAM_DUPLEX] = &DUPLEX_CLASS,     [STREAM_FILE] = &FILE_CLASS,
    [STREAM_TERMINAL] = &TERMINAL_CLASS,
};

static int signals;
static sigset_t caught;
static int64_t continues;
static struct ending ending;
static bool lingering, emptied;

/* The stop signals are left to stop the ghost. Its agent sees that, and tells the keeper. */
static void catch_signals(void) {
    sigfillset(&caught);
    sigdelset(&caught, SIGTSTP);
    sigdelset(&caught, SIGTTIN);
    sigdelset(&caught, SIGTTOU);
    signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signals < 0)
        errand_stay("its ghost cannot watch for signals; raise `ulimit -n`", STATUS_LOST);
    sigprocmask(SIG_BLOCK, &caught, NULL);
}

/* The program has ended, but here it would still be waiting to write, and open to signals. */
static void suffer_signals(void) {
    uint64_t harmless = errand.context.ignored | errand.context.blocked | ending.survived |
                        signal_bit(SIGCHLD) | signal_bit(SIGCONT) | signal_bit(SIGURG) |
                        signal_bit(SIGWINCH);
    for (int signal = 1; signal <= 64; signal++) {
        if (sigismember(&errand.forwarded, signal) == 1 && !(harmless & signal_bit(signal))) {
            ending.wait_status = signal;
            errand_end(&ending);
        }
    }
}

static void forward_signals(void) {
    for (struct signalfd_siginfo info; read(signals, &info, sizeof info) == sizeof info;) {
        int signal = info.ssi_signo;
        bool own = (signal == SIGPIPE && (pid_t)info.ssi_pid == getpid()) ||
                   (signal == SIGCHLD && info.ssi_code > 0);
        if (own)
            continue;
        if (signal == SIGWINCH)
            terminal_resize();
        continues += signal == SIGCONT;
        sigaddset(&errand.forwarded, signal);
        channel_tell(aim_of(&info), 0, signal);
    }
}

static void mark_output_due(void) {
    for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
        stream->sink.cut = false;
        stream->due = stream->sink.written + sink_ready(&stream->sink);
    }
}

static bool output_complete(void) {
    for (const struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (!stream->closed && stream->sink.written < stream->due)
            return false;
    return true;
}

/* A write that fails here fails again when its stream is pumped. */
static void flush_output(void) {
    for (struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (!stream->closed && stream->sink.fd >= 0)
            sink_write(&stream->sink);
}

static void pass_to_stream(const struct message *message) {
    if (message->stream >= stream_count)
        return;
    struct stream *stream = &streams[message->stream];
    if (!stream->closed && CLASSES[stream->descriptor.kind])
        CLASSES[stream->descriptor.kind]->on_message(stream, message);
}

static void on_message(const struct message *message) {
    static char reason[2 * PATH_MAX];
    switch (message->type) {
    case MESSAGE_REFUSED:
        snprintf(reason, sizeof reason, "%.*s", (int)message->length, message->data);
        retry_elsewhere();
        errand_stay(reason, message->value);
    case MESSAGE_STARTED:
        trace_moved(errand.trace, errand.node, errand.slot);
        break;
    case MESSAGE_SIGNAL:
        flush_output();
        kill(getppid(), message->value);
        break;
    case MESSAGE_STOPPED:
        flush_output();
        forward_signals();
        if (message->value == continues)
            raise(SIGSTOP);
        break;
    case MESSAGE_ENDED:
        memcpy(&ending, message->data, message->length == sizeof ending ? sizeof ending : 0);
        errand.ended = true;
        witnesses_revalidate();
        emptied = !ending.descendants;
        mark_output_due();
        break;
    case MESSAGE_TRACE:
        onward_keep_trace(message);
        break;
    case MESSAGE_EMPTIED:
        emptied = true;
        mark_output_due();
        break;
    default:
        pass_to_stream(message);
    }
}

/* zsh's `> a > b` and bash's `> >(...)` read the output in a child of this pid, for which nobody
   waits. A local program's last write has a head start on its exit; this gives that back. */
static void let_own_children_finish(void) {
    double deadline = monotonic_seconds() + HEAD_START_SECONDS;
    for (struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (!stream->closed && stream->descriptor.kind == STREAM_OUTPUT)
            stream_close(stream);
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) >= 0 && monotonic_seconds() < deadline;)
        if (!pid)
            usleep(1000);
}

/* A signal to the group that came too late to be passed on is still meant for the descendants. */
static void bequeath_signals(pid_t heir) {
    for (struct signalfd_siginfo info; read(signals, &info, sizeof info) == sizeof info;)
        if (aim_of(&info) == MESSAGE_GROUP_SIGNAL)
            kill(heir, info.ssi_signo);
}

/* The parent learns of the program's end, and a child serves the descendants that outlive it. */
static void finish(void) {
    if (lingering)
        _exit(0);
    if (!emptied) {
        channel_notify(LETTER_ENDED);
        pid_t heir = fork();
        lingering = heir == 0;
        if (heir > 0)
            bequeath_signals(heir);
    } else {
        let_own_children_finish();
    }
    if (lingering) {
        errand.trace = "";
        errand.before_end = NULL;
        return;
    }
    bool unaware = ending.wait_status == 0 || ending.wait_status == SIGPIPE;
    if (output_lost && unaware)
        ending.wait_status = W_EXITCODE(1, 0);
    errand_end(&ending);
}

void relay(void) {
    static const struct listener listener = {on_message, circuit_on_notice};
    catch_signals();
    for (short signalled = 0;;) {
        for (struct stream *stream = streams; stream < streams + stream_count; stream++)
            if (!stream->closed && CLASSES[stream->descriptor.kind])
                CLASSES[stream->descriptor.kind]->pump(stream);
        if (errand.ended && (emptied || !lingering) && output_complete())
            finish();
        if (errand.ended && !lingering)
            suffer_signals();
        if (!channel_attached() && !emptied)
            circuit_open();
        channel_flush();
        wait_for(signals, POLLIN, &signalled);
        wait_now();
        if (signalled) {
            usleep(SIGNALS_MERGE_MICROSECONDS);
            forward_signals();
        }
        channel_receive(&listener);
    }
}
