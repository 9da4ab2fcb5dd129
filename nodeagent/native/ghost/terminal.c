/* The user's terminal, for which the program has a pseudo-terminal on its node.

   A terminal cannot be peeked at, so the ghost reads a line only when the program reads. The
   real terminal does the editing, in the modes that the program sets. With --terminal it is raw,
   and the node's does the editing. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "pipe_pages.h"
#include "program.h"
#include "stops.h"
#include "stream.h"
#include "waiting.h"

static struct stream *terminal;
static int keyboard = -1;
static short keyboard_events;
static bool announced, made_raw;
static bool typed_ahead; /* The last raw read ended at a line's end, and left more. */

static void restore_modes(void) {
    if (made_raw)
        tcsetattr(keyboard, TCSADRAIN, &terminal->descriptor.modes);
}

int terminal_open(void) {
    if (program.is_service)
        return -1;
    int fd = open("/dev/tty", O_RDWR | O_CLOEXEC);
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int higher = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    return higher;
}

void terminal_describe(struct stream *stream) {
    struct descriptor *descriptor = &stream->descriptor;
    struct winsize size = {0};
    int screen = -1;
    terminal = stream;
    for (size_t i = stream->count; i--;) {
        int fd = stream->numbers[i], access = fcntl(fd, F_GETFL) & O_ACCMODE;
        keyboard = access != O_WRONLY ? fd : keyboard;
        screen = access != O_RDONLY && (fd > 0 || screen < 0) ? fd : screen;
    }
    if (program.context.interactive && keyboard != STDIN_FILENO)
        keyboard = -1;
    /* Zeroed modes tell the keeper that there is no real terminal to copy. */
    tcgetattr(*stream->numbers, &descriptor->modes);
    ioctl(*stream->numbers, TIOCGWINSZ, &size);
    descriptor->rows = size.ws_row;
    descriptor->columns = size.ws_col;
    output_open(stream, screen < 0 ? *stream->numbers : screen);
    program.before_end = restore_modes;
}

void terminal_resize(void) {
    struct winsize size;
    if (terminal && !terminal->closed && ioctl(*terminal->numbers, TIOCGWINSZ, &size) == 0)
        channel_send(MESSAGE_RESIZE, terminal->index, 0, &size, sizeof size);
}

/* In raw mode one read would take the lines that were typed for the next program too. */
static ssize_t read_line(void) {
    struct termios modes;
    typed_ahead = false;
    if (program.context.interactive || tcgetattr(keyboard, &modes) < 0 || modes.c_lflag & ICANON)
        return read(keyboard, channel_scratch, CHUNK);
    ssize_t length = 0, waiting = unread(keyboard);
    for (char key = 0; length < waiting && key != '\n' && key != '\r'; channel_scratch[length++] = key)
        if (read(keyboard, &key, 1) != 1)
            break;
    typed_ahead = length < waiting;
    errno = EAGAIN;
    return length ?: -1;
}

static void read_keyboard(struct stream *stream) {
    stops_by_terminal(true);
    ssize_t length = read_line();
    stops_by_terminal(false);
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return channel_tell(MESSAGE_DATA, stream->index, DATA_WHOLE);
    channel_send(length > 0 ? MESSAGE_DATA : MESSAGE_EOF, stream->index, 0, channel_scratch,
                 length > 0 ? length : 0);
    stream->sent += length > 0 ? length : 0;
    /* After Ctrl-D a terminal can be read again. */
    if (length < 0 || (!length && (keyboard_events & POLLHUP || !isatty(keyboard))))
        keyboard = -1;
}

/* Another process may have read what was announced. The keeper gets an answer either way. */
static void answer(struct stream *stream) {
    struct pollfd typed = {keyboard, POLLIN, 0};
    announced = false;
    keyboard_events = poll(&typed, 1, 0) > 0 ? typed.revents : 0;
    if (keyboard_events)
        read_keyboard(stream);
    else
        channel_tell(MESSAGE_DATA, stream->index, DATA_WHOLE);
}

static void pump(struct stream *stream) {
    if (keyboard_events && stream->sending) {
        read_keyboard(stream);
    } else if (keyboard_events) {
        channel_tell(MESSAGE_TYPED, stream->index, typed_ahead);
        announced = true;
    }
    keyboard_events = 0;
    bool may_stop = stream->descriptor.modes.c_lflag & TOSTOP;
    if (may_stop)
        stops_by_terminal(true);
    OUTPUT_CLASS.pump(stream);
    if (may_stop)
        stops_by_terminal(false);
    bool listens = stream->sending ? stream->sent - stream->taken < STREAM_WINDOW : !announced;
    if (keyboard >= 0 && listens && program.started && !stream->closed && !program.ended)
        wait_for(keyboard, POLLIN, &keyboard_events);
}

static void make_raw(void) {
    struct termios modes;
    if (tcgetattr(keyboard, &modes) == 0) {
        cfmakeraw(&modes);
        made_raw = tcsetattr(keyboard, TCSADRAIN, &modes) == 0;
    }
}

static void copy_modes(const struct stream *stream, const struct message *message) {
    struct termios modes, wanted;
    if (message->length != sizeof wanted || tcgetattr(*stream->numbers, &modes) < 0)
        return;
    memcpy(&wanted, message->data, sizeof wanted);
    modes.c_iflag = wanted.c_iflag;
    modes.c_lflag = wanted.c_lflag & ~EXTPROC;
    memcpy(modes.c_cc, wanted.c_cc, sizeof modes.c_cc);
    stops_by_terminal(true);
    tcsetattr(*stream->numbers, TCSANOW, &modes);
    stops_by_terminal(false);
}

static void on_message(struct stream *stream, const struct message *message) {
    switch (message->type) {
    case MESSAGE_WANTED:
        if ((stream->sending = program.context.interactive))
            make_raw();
        else
            answer(stream);
        keyboard_events = 0;
        break;
    case MESSAGE_TAKEN:
        stream->taken += message->value;
        break;
    case MESSAGE_UNCARRIED:
        program_warn("it ended without reading what was last typed, which had gone to %s; "
                     "type that again", program.node);
        break;
    case MESSAGE_MODES:
        copy_modes(stream, message);
        break;
    default:
        OUTPUT_CLASS.on_message(stream, message);
    }
}

const struct stream_class TERMINAL_CLASS = {pump, on_message};
