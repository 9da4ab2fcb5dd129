/* The pseudo-terminal that stands for the user's terminal.

   The program starts in its background. So its first read, or change of modes, stops it with a
   signal, and only then is the ghost asked for typed input. EXTPROC leaves editing and echo to the
   real terminal. With --terminal this is an ordinary one, with the program in the foreground. */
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
static bool foreground;
static struct termios mirrored;

static bool open_terminal(struct stream *stream) {
    const struct descriptor *descriptor = &stream->descriptor;
    stream->ours = stream->sink.fd = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (stream->ours < 0 || unlockpt(stream->ours) < 0)
        return false;
    slave = open(ptsname(stream->ours), O_RDWR | O_NOCTTY | O_CLOEXEC);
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
    if ((foreground = launch.context.interactive))
        channel_tell(MESSAGE_WANTED, stream->index, 0);
    return true;
}

void terminal_enter(void) {
    if (foreground)
        tcsetpgrp(slave, getpgrp());
}

bool terminal_on_stop(int signal) {
    if (!terminal || terminal->closed || foreground || (signal != SIGTTIN && signal != SIGTTOU))
        return false;
    foreground = true;
    tcflush(slave, TCIFLUSH);
    tcsetpgrp(slave, getpgid(launch.pid));
    channel_tell(MESSAGE_WANTED, terminal->index, 0);
    kill(-getpgid(launch.pid), SIGCONT);
    return true;
}

static void mirror_modes(const struct stream *stream) {
    struct termios modes = mirrored;
    if (launch.context.interactive || !foreground || tcgetattr(slave, &modes) < 0)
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
        stream_send(stream, MESSAGE_DATA, 0, channel_scratch, length);
    }
    return false;
}

/* Under EXTPROC the EOF character ends a read only if it comes alone. */
static void write_eof(struct stream *stream) {
    bool unread = poll(&(struct pollfd){slave, POLLIN, 0}, 1, 0) > 0 && !launch.context.interactive;
    if (unread || sink_ready(&stream->sink))
        return wait_at_most(MODES_SECONDS);
    sink_add(&stream->sink, (char *)&mirrored.c_cc[VEOF], 1, false);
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
    if (sink->written - stream->reported >= CHUNK) {
        channel_tell(MESSAGE_TAKEN, stream->index, sink->written - stream->reported);
        stream->reported = sink->written;
    }
    short events = (stream_credit(stream) ? POLLIN : 0) | (sink_ready(sink) ? POLLOUT : 0);
    wait_for(stream->ours, events, &stream->events);
}

static void on_message(struct stream *stream, const struct message *message) {
    if (message->type == MESSAGE_DATA)
        sink_add(&stream->sink, message->data, message->length, false);
    if (message->type == MESSAGE_EOF)
        stream->at_eof = true;
    if (message->type == MESSAGE_RESIZE && message->length == sizeof(struct winsize))
        ioctl(slave, TIOCSWINSZ, message->data);
    /* A decoy for a program that polls before it reads. Its read stops it, and then this is
     * flushed. */
    if (message->type == MESSAGE_TYPED && !foreground) {
        sink_add(&stream->sink, "\n", 1, false);
        sink_write(&stream->sink);
    }
}

static bool settle(struct stream *stream, bool first) {
    if (first)
        stream->due = stream->sent + CHUNK; /* More than a terminal holds. */
    mirror_modes(stream);
    return read_screen(stream) || stream->sent >= stream->due;
}

const struct stream_class TERMINAL_CLASS = {open_terminal, pump, on_message, settle};
