#include "relay.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "control.h"
#include "description.h"
#include "procfs.h"
#include "program.h"
#include "children.h"
#include "replay.h"
#include "retry.h"
#include "scoreboard.h"
#include "stops.h"
#include "stream.h"
#include "trace.h"
#include "view_control.h"
#include "waiting.h"
#include "path_checks.h"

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
static struct ending ending;
static bool lingering, emptied;

/* One that was started by hand stops as ssh would. Its agent sees that, and tells the keeper. */
static void catch_signals(void) {
    sigfillset(&caught);
    if (program.context.by_hand) {
        sigdelset(&caught, SIGTSTP);
        sigdelset(&caught, SIGTTIN);
        sigdelset(&caught, SIGTTOU);
    }
    signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signals < 0)
        program_stay("its ghost cannot watch for signals; raise `ulimit -n`");
    sigprocmask(SIG_BLOCK, &caught, NULL);
}

/* The program has ended, but here it would still be waiting to write, and open to signals. */
static void suffer_signals(void) {
    uint64_t harmless = program.context.ignored | program.context.blocked | ending.survived |
                        signal_bit(SIGCHLD) | signal_bit(SIGCONT) | signal_bit(SIGURG) |
                        signal_bit(SIGWINCH);
    for (int signal = 1; signal <= 64; signal++) {
        if (sigismember(&program.forwarded, signal) == 1 && !(harmless & signal_bit(signal))) {
            ending.wait_status = signal;
            program_end(&ending);
        }
    }
}

/* The message that passes a signal on depends on whether it was for the ghost or for its group. */
static enum message_type signal_target(const struct signalfd_siginfo *info) {
    int signal = info->ssi_signo;
    if (info->ssi_code == SI_KERNEL && signal != SIGALRM && signal != SIGXCPU)
        return MESSAGE_GROUP_SIGNAL; /* From the terminal. */
    pid_t sender;
    int64_t to_group = scoreboard_recent_signal(program.scoreboard, -getpgrp(), signal, &sender);
    int64_t to_ghost = scoreboard_recent_signal(program.scoreboard, getpid(), signal, &sender);
    if (to_ghost > to_group && sender == (pid_t)info->ssi_pid)
        return MESSAGE_SOLE_SIGNAL;
    if (to_group)
        return MESSAGE_GROUP_SIGNAL;
    sender = info->ssi_pid;
    bool is_ours = info->ssi_code != SI_USER || !sender || control_is_agent(sender) || !parent_within_job(sender);
    return is_ours || program.context.by_hand ? MESSAGE_SIGNAL : MESSAGE_OUTSIDE_SIGNAL;
}

static void forward_signal(const struct signalfd_siginfo *info) {
    int signal = info->ssi_signo;
    bool own = (info->ssi_code == SI_USER && (pid_t)info->ssi_pid == getpid()) ||
               (signal == SIGCHLD && info->ssi_code > 0);
    if (own || (signal == SIGCONT && !stops_on_continue(info)))
        return;
    if (signal == SIGWINCH)
        terminal_resize();
    if (!signal_asks_to_stop(signal))
        sigaddset(&program.forwarded, signal);
    else if (!stops_on_request(signal))
        return;
    channel_tell(signal_target(info), 0, signal);
}

static void forward_signals(void) {
    for (struct signalfd_siginfo info; read(signals, &info, sizeof info) == sizeof info;)
        forward_signal(&info);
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
    const struct stream_class *class = CLASSES[stream->descriptor.kind];
    if (stream->closed || !class || replay_takes(stream, message, class))
        return;
    if (message->type != MESSAGE_TAKEN || message->value <= stream->sent - stream->taken)
        class->on_message(stream, message);
}

static void on_view_failure(const struct message *message) {
    char line[VIEW_FAILURE_MAX];
    snprintf(line, sizeof line, "%.*s", (int)message->length, message->data);
    if (message->value)
        program_die(line);
    bool fails_job = *line == *VIEW_FAILS_JOB;
    program_warn("%s", line + fails_job);
    if (fails_job)
        program_fail_job(FAILURE_OUTPUT, line + 1);
    output_lost = true;
}

static void on_message(const struct message *message) {
    switch (message->type) {
    case MESSAGE_DIGEST:
        path_checks_send_digest(message);
        break;
    case MESSAGE_REFUSED:
        obstacle_from_node(message);
        break;
    case MESSAGE_STARTED:
        program.started = true;
        control_tell("Started");
        trace_moved(program.trace, program.node, program.slot);
        break;
    case MESSAGE_SIGNAL:
        flush_output();
        kill(getppid(), message->value);
        break;
    case MESSAGE_GROUP_SIGNAL:
        flush_output();
        scoreboard_note_signal(program.scoreboard, -getpgrp(), message->value);
        kill(0, message->value);
        break;
    case MESSAGE_STOPPED:
    case MESSAGE_CONTINUED:
        flush_output();
        stops_on_message(message);
        break;
    case MESSAGE_MEASURED:
        if (message->length == sizeof(struct measurement))
            scoreboard_note_measurement(program.scoreboard, (const void *)message->data);
        break;
    case MESSAGE_ENDED:
        memcpy(&ending, message->data, message->length == sizeof ending ? sizeof ending : 0);
        program.ended = true;
        control_tell_exit(&ending);
        ending.failed &= program.context.may_repeat && !ending.descendants && !output_lost;
        if (ending.failed)
            replay_hold();
        path_checks_revalidate();
        emptied = !ending.descendants;
        mark_output_due();
        break;
    case MESSAGE_CALL:
        calls_answer(message);
        break;
    case MESSAGE_TRACE:
        children_keep_trace(message);
        break;
    case MESSAGE_FAILURE:
        on_view_failure(message);
        break;
    case MESSAGE_WARNING:
        program_warn("%.*s", (int)message->length, message->data);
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
static void pass_on_late_signals(pid_t child) {
    for (struct signalfd_siginfo info; read(signals, &info, sizeof info) == sizeof info;)
        if (signal_target(&info) == MESSAGE_GROUP_SIGNAL)
            kill(child, info.ssi_signo);
}

/* The parent learns of the program's end, and a child serves the descendants that outlive it. */
static void finish(void) {
    if (lingering)
        _exit(0);
    if (ending.failed) {
        retry_on_failure(&ending);
        ending.failed = false;
        ending.survived = 0;
        return;
    }
    if (ending.wait_status == 0)
        replay_check_end();
    if (!emptied) {
        control_tell("Ended");
        pid_t child = fork();
        lingering = child == 0;
        if (child > 0)
            pass_on_late_signals(child);
    } else {
        let_own_children_finish();
    }
    if (lingering) {
        program.trace = "";
        program.before_end = NULL;
        return;
    }
    bool unaware = ending.wait_status == 0 || ending.wait_status == SIGPIPE;
    if (output_lost && unaware)
        ending.wait_status = W_EXITCODE(1, 0);
    program_end(&ending);
}

static void pump_streams(void) {
    streams_write_files();
    for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
        const struct stream_class *class = CLASSES[stream->descriptor.kind];
        if (!stream->closed && class && !obstacle_found() && !replay_pumps(stream, class))
            class->pump(stream);
    }
}

static void begin_again(void) {
    description_send();
    for (int signal = 1; signal <= 64; signal++)
        if (sigismember(&program.forwarded, signal) == 1)
            channel_tell(MESSAGE_SIGNAL, 0, signal);
    stops_begin_again(sigismember(&program.forwarded, SIGCONT) == 1);
}

void relay(void) {
    catch_signals();
    for (short signalled = 0;;) {
        pump_streams();
        if (emptied && !retry_is_undecided())
            control_finish(); /* All has arrived, so nothing that befalls the node matters. */
        if (program.ended && (emptied || !lingering) && !retry_is_undecided() && output_complete())
            finish();
        if ((program.ended && !lingering) || retry_is_between_runs())
            suffer_signals();
        if (obstacle_found()) {
            control_refuse();
            begin_again();
            continue;
        }
        if (!emptied || retry_is_undecided())
            control_pump();
        if (retry_begins()) {
            ending = (struct ending){0};
            emptied = false;
            begin_again();
        }
        channel_flush();
        stops_follow(forward_signal);
        wait_for(signals, POLLIN, &signalled);
        wait_now();
        if (signalled) {
            usleep(SIGNALS_MERGE_MICROSECONDS);
            forward_signals();
        }
        channel_receive(on_message);
    }
}
