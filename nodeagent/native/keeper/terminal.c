/* The pseudo-terminal that stands for the user's terminal.

   Typed input must stay at the real terminal until the program reads. So when the ghost says that
   some waits, the keeper takes the foreground and looks for a read that has begun. If there is
   none, it leaves a decoy for a program that polls, whose read then stops it with SIGTTIN. Either
   way the ghost is asked for one line. EXTPROC leaves editing and echo to the real terminal.
   With --terminal this is an ordinary one, with the program in the foreground. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "launch.h"
#include "stream.h"
#include "waiting.h"

static const double MODES_SECONDS = 0.02;

static struct stream *terminal;
static int slave = -1;
static enum {
    QUIET,    /* No input is known to wait. */
    TYPED,    /* Some does. */
    WATCHING, /* The keeper has the foreground, and a read that began just before may yet show. */
    DECOYED,
    ASKED,
} input;
static double next_step;
static pid_t stopped_group; /* It has tried to read, and goes on when the ghost has answered. */
static bool touched;        /* The program has read, or set the modes. */
static bool reads_keys;     /* It has read in raw mode, as an editor does. */
static struct termios mirrored;

static bool open_terminal(struct stream *stream) {
    const struct descriptor *descriptor = &stream->descriptor;
    stream->ours = stream->sink.fd = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (stream->ours < 0 || unlockpt(stream->ours) < 0)
        return false;
    slave = open(ptsname(stream->ours), O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (slave < 0 || ioctl(slave, TIOCSCTTY, 0) < 0)
        return false;
    stream->theirs = open(ptsname(stream->ours), O_RDWR | O_NOCTTY | O_CLOEXEC);
    terminal = stream;
    struct termios modes = descriptor->modes;
    if (!launch.context.interactive) {
        modes.c_oflag &= ~OPOST;
        modes.c_lflag = (modes.c_lflag | EXTPROC) & ~TOSTOP;
        launch.context.ignored &= ~(signal_bit(SIGTTIN) | signal_bit(SIGTTOU));
    }
    if (modes.c_cflag)
        tcsetattr(slave, TCSANOW, &modes);
    tcgetattr(slave, &mirrored);
    ioctl(slave, TIOCSWINSZ, &(struct winsize){descriptor->rows, descriptor->columns, 0, 0});
    if (launch.context.interactive)
        channel_tell(MESSAGE_WANTED, stream->index, 0);
    return true;
}

void terminal_enter(void) {
    if (terminal && launch.context.interactive)
        tcsetpgrp(slave, getpgrp());
}

static bool has_unread(void) { return poll(&(struct pollfd){slave, POLLIN, 0}, 1, 0) > 0; }

static void step_to(int state) {
    input = state;
    next_step = monotonic_seconds() + MODES_SECONDS;
}

static void ask(bool is_reading) {
    reads_keys |= is_reading && !(mirrored.c_lflag & ICANON);
    touched = true;
    input = ASKED;
    channel_tell(MESSAGE_WANTED, terminal->index, 0);
}

static void give_foreground(void) { tcsetpgrp(slave, getpgid(launch.pid)); }

bool terminal_on_stop(int signal) {
    if (!terminal || terminal->closed || (signal != SIGTTIN && signal != SIGTTOU) ||
        launch.context.interactive)
        return false;
    touched = true;
    if (input == DECOYED)
        tcflush(slave, TCIFLUSH);
    give_foreground();
    if (signal == SIGTTIN && input != QUIET) {
        stopped_group = getpgid(launch.pid);
        if (input != ASKED)
            ask(true);
        return true;
    }
    if (input == WATCHING || input == DECOYED)
        step_to(TYPED);
    kill(-getpgid(launch.pid), SIGCONT);
    return true;
}

/* A read that waits holds the terminal's lock, which even a read of nothing must take. */
static bool has_reader(void) { return read(slave, channel_scratch, 0) < 0 && errno == EAGAIN; }

static void look_for_reader(struct stream *stream) {
    if (input != TYPED && input != WATCHING)
        return;
    double left = next_step - monotonic_seconds();
    if (left > 0 || has_unread() || sink_ready(&stream->sink) || stream->at_eof)
        return wait_at_most(left > 0 ? left : MODES_SECONDS);
    /* Neither an editor nor a shell with job control may be stopped at each key. */
    pid_t owner = tcgetpgrp(slave);
    if ((reads_keys && !(mirrored.c_lflag & ICANON)) ||
        (owner != getpgrp() && owner != getpgid(launch.pid)))
        return ask(false);
    tcsetpgrp(slave, getpgrp());
    if (has_reader()) {
        give_foreground();
        ask(true);
    } else if (input == TYPED && owner != getpgrp()) {
        step_to(WATCHING);
        wait_at_most(MODES_SECONDS);
    } else {
        input = DECOYED;
        sink_add(&stream->sink, "\n", 1, DATA_WHOLE);
        sink_write(&stream->sink);
    }
}

static void mirror_modes(const struct stream *stream) {
    struct termios modes = mirrored;
    if (launch.context.interactive || !touched || tcgetattr(slave, &modes) < 0)
        return;
    if (!(modes.c_lflag & EXTPROC)) {
        modes.c_lflag |= EXTPROC;
        tcsetattr(slave, TCSANOW, &modes);
    }
    if (memcmp(&modes, &mirrored, sizeof modes) != 0)
        channel_send(MESSAGE_MODES, stream->index, 0, &modes, sizeof modes);
    mirrored = modes;
    wait_at_most(MODES_SECONDS);
}

/* Returns whether all has been read. The modes go first: a prompt must not show before echo is off.
 */
static bool read_screen(struct stream *stream) {
    while (stream_credit(stream)) {
        ssize_t length = read(stream->ours, channel_scratch, CHUNK);
        if (length <= 0)
            return true;
        mirror_modes(stream);
        stream_send(stream, MESSAGE_DATA, DATA_WHOLE, channel_scratch, length);
    }
    return false;
}

/* Under EXTPROC the EOF character ends a read only if it comes alone. */
static void write_eof(struct stream *stream) {
    if ((has_unread() && !launch.context.interactive) || sink_ready(&stream->sink))
        return wait_at_most(MODES_SECONDS);
    sink_add(&stream->sink, (char *)&mirrored.c_cc[VEOF], 1, DATA_WHOLE);
    sink_write(&stream->sink);
    stream->at_eof = false;
}

static void pump(struct stream *stream) {
    struct sink *sink = &stream->sink;
    if (stream->events)
        read_screen(stream);
    mirror_modes(stream);
    sink_write(sink);
    if (stream->at_eof)
        write_eof(stream);
    look_for_reader(stream);
    if (sink->written - stream->reported >= CHUNK) {
        channel_tell(MESSAGE_TAKEN, stream->index, sink->written - stream->reported);
        stream->reported = sink->written;
    }
    short events = (stream_credit(stream) ? POLLIN : 0) | (sink_ready(sink) ? POLLOUT : 0);
    wait_for(stream->ours, events, &stream->events);
}

static void on_answer(struct stream *stream, const struct message *message) {
    stream->at_eof |= message->type == MESSAGE_EOF;
    sink_add(&stream->sink, message->data, message->length, DATA_WHOLE);
    sink_write(&stream->sink);
    input = QUIET;
    if (stopped_group > 0)
        kill(-stopped_group, SIGCONT);
    stopped_group = 0;
}

static void on_message(struct stream *stream, const struct message *message) {
    if (message->type == MESSAGE_DATA || message->type == MESSAGE_EOF)
        on_answer(stream, message);
    if (message->type == MESSAGE_RESIZE && message->length == sizeof(struct winsize))
        ioctl(slave, TIOCSWINSZ, message->data);
    if (message->type == MESSAGE_TYPED && input == QUIET && !launch.context.interactive) {
        input = TYPED;
        next_step = 0;
        reads_keys &= !message->value; /* It was typed ahead, perhaps for the next program. */
    }
}

static bool settle(struct stream *stream, bool first) {
    if (first)
        stream->due = stream->sent + CHUNK; /* More than a terminal holds. */
    if (first && reads_keys && input != DECOYED && has_unread())
        channel_tell(MESSAGE_UNCARRIED, stream->index, 0);
    mirror_modes(stream);
    return read_screen(stream) || stream->sent >= stream->due;
}

const struct stream_class TERMINAL_CLASS = {open_terminal, pump, on_message, settle};
