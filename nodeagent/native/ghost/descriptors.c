/* Decides how each inherited descriptor is carried. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "control.h"
#include "executable.h"
#include "output.h"
#include "program.h"
#include "stream.h"

enum { MEMORY_DEVICES = 1, UNFIT = STREAM_KINDS };

struct stream *streams;
size_t stream_count;

static bool is_stream_socket(int fd) {
    int type = 0;
    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    return type == SOCK_STREAM;
}

bool is_socket_pair(int fd) {
    struct sockaddr ours, theirs;
    socklen_t our_size = sizeof ours, their_size = sizeof theirs;
    return is_stream_socket(fd) && getsockname(fd, &ours, &our_size) == 0 &&
           getpeername(fd, &theirs, &their_size) == 0 && ours.sa_family == AF_UNIX &&
           our_size == sizeof ours.sa_family && their_size == our_size;
}

/* The standard streams of a script, as sshd or ksh makes them, do with pipes. */
static bool is_paired(int fd, const struct stat *status) {
    return S_ISSOCK(status->st_mode) && !program.context.by_hand &&
           (fd > STDERR_FILENO || program.handover.hook.is_descendant) && is_socket_pair(fd);
}

static int kind_of(int fd, const struct stat *status, int flags) {
    int access = flags & O_ACCMODE, pty;
    /* What is open both ways has a direction only by custom. */
    int by_custom = fd == 0 ? STREAM_INPUT : fd <= 2 ? STREAM_OUTPUT : UNFIT;
    if (program.context.interactive && fd <= 2)
        return STREAM_TERMINAL;
    switch (status->st_mode & S_IFMT) {
    case S_IFCHR:
        if (major(status->st_rdev) == MEMORY_DEVICES)
            return STREAM_DEVICE;
        return isatty(fd) && ioctl(fd, TIOCGPTN, &pty) < 0 ? STREAM_TERMINAL : UNFIT;
    case S_IFIFO:
        if (access == O_RDWR)
            return by_custom == UNFIT ? STREAM_DUPLEX : by_custom;
        return access == O_RDONLY ? STREAM_INPUT : STREAM_OUTPUT;
    case S_IFSOCK:
        if (program.owns_input && fd == STDERR_FILENO + 1)
            return STREAM_DEVICE;
        return is_stream_socket(fd) ? by_custom : UNFIT;
    case S_IFREG:
        if (!(flags & O_APPEND) || access == O_RDONLY)
            return STREAM_FILE;
        return access == O_WRONLY || by_custom == STREAM_OUTPUT ? STREAM_OUTPUT : UNFIT;
    case S_IFDIR:
        return STREAM_FILE;
    }
    return UNFIT;
}

static unsigned terminal_number(int fd) {
    unsigned number = 0;
    ioctl(fd, TIOCGDEV, &number);
    return number;
}

/* One stream for all that lead to one place keeps `2>&1` in order. */
static bool belongs(int fd, const struct descriptor *new, const struct stream *stream) {
    const struct descriptor *old = &stream->descriptor;
    if (old->kind != new->kind || old->is_paired != new->is_paired)
        return false;
    if (new->kind == STREAM_TERMINAL)
        return program.context.interactive ||
               terminal_number(fd) == terminal_number(*stream->numbers);
    if (old->identity.inode != new->identity.inode || old->identity.device != new->identity.device)
        return false;
    if (new->kind != STREAM_FILE && new->kind != STREAM_DEVICE)
        return true;
    return old->flags == new->flags && same_description(getpid(), *stream->numbers, fd) != 0;
}

static bool has_terminal(void) {
    for (size_t i = 0; i < stream_count; i++)
        if (streams[i].descriptor.kind == STREAM_TERMINAL)
            return true;
    return false;
}

static struct stream *append(struct descriptor descriptor) {
    streams = reallocate(streams, ++stream_count * sizeof *streams);
    struct stream *stream = &streams[stream_count - 1];
    *stream = (struct stream){.index = stream_count - 1, .descriptor = descriptor, .sink.fd = -1};
    return stream;
}

static void add_number(struct stream *stream, int fd) {
    stream->numbers = reallocate(stream->numbers, (stream->count + 1) * sizeof fd);
    stream->numbers[stream->count++] = fd;
}

static bool add(int fd) {
    struct stat status;
    int flags = fcntl(fd, F_GETFL);
    if (fstat(fd, &status) < 0)
        return false;
    struct descriptor descriptor = {.kind = kind_of(fd, &status, flags), .flags = flags};
    if ((descriptor.is_paired = is_paired(fd, &status)))
        descriptor.kind = STREAM_INPUT;
    if (descriptor.kind == UNFIT)
        return false;
    descriptor.identity = identity_of(proc_fd_path(fd), &status);
    if (S_ISFIFO(status.st_mode) && output_may_be_log(&program.handover.hook, fd))
        descriptor.identity.mode = S_IFREG; /* Its parent's keeper passes it on to an appended file. */
    size_t index = 0;
    while (index < stream_count && !belongs(fd, &descriptor, &streams[index]))
        index++;
    if (index == stream_count) {
        if (index == STREAMS_MAX || (descriptor.kind == STREAM_TERMINAL && has_terminal()))
            return false;
        append(descriptor);
    }
    add_number(&streams[index], fd);
    return true;
}

/* Each direction of a socket has a descriptor of its own, since either may end first. */
static bool add_answer(size_t input) {
    struct descriptor output = streams[input].descriptor;
    int fd = fcntl(*streams[input].numbers, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (fd < 0 || stream_count == STREAMS_MAX)
        return false;
    output.kind = STREAM_OUTPUT;
    output.answers = input;
    add_number(append(output), fd);
    return true;
}

/* A program that locked the file again through a new description would wait for its own ghost. */
static bool holds_lock(int fd) {
    char text[256];
    snprintf(text, sizeof text, "/proc/self/fdinfo/%d", fd);
    int about = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t length = read(about, text, sizeof text);
    close(about);
    return length > 0 && memmem(text, length, "lock:", 5);
}

/* A prep script that runs as root has the user's output file, whose name the user controls. */
static bool may_open_by_name(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink &&
           (!program.context.by_hand || status.st_uid == geteuid()) &&
           (fd <= STDERR_FILENO || !holds_lock(fd));
}

/* As in `exec 3< tasks; worker <&3 & worker <&3 &`. A shell ignores SIGQUIT for what `&` starts.
   Others that share an offset mostly just inherit it and never read, so they move (file.c). */
static bool is_one_of_its_readers(const struct stream *stream) {
    struct sigaction quit;
    return stream->count > 1 && *stream->numbers == STDIN_FILENO && !program.context.by_hand &&
           stream->descriptor.offset < (int64_t)stream->descriptor.identity.size &&
           sigaction(SIGQUIT, NULL, &quit) == 0 && quit.sa_handler == SIG_IGN &&
           !sole_holder(STDIN_FILENO);
}

static void describe_file(struct stream *stream) {
    struct descriptor *file = &stream->descriptor;
    int fd = *stream->numbers, access = file->flags & O_ACCMODE;
    /* The size was read first, so that other writers cannot make it seem past the offset. */
    file->offset = lseek(fd, 0, SEEK_CUR);
    bool log = (fd == 1 || fd == 2) && (int64_t)file->identity.size <= file->offset;
    file->read_back = access == O_RDONLY || (access == O_RDWR && !log);
    if (file->read_back && is_one_of_its_readers(stream))
        obstacle_note("shared offset", descriptor_name(stream->numbers[1]));
    if (access != O_RDONLY) {
        file->alone = may_open_by_name(fd) && (file->read_back || sole_holder(fd));
        close(dup(fd)); /* NFS sends what has been written whenever a descriptor is closed. */
        output_open(stream, fd);
    }
}

static void prepare(struct stream *stream) {
    struct descriptor *descriptor = &stream->descriptor;
    int fd = *stream->numbers;
    descriptor->is_private = program.owns_input && !program.context.may_repeat &&
                             fd == STDIN_FILENO && S_ISFIFO(descriptor->identity.mode) &&
                             descriptor->kind == STREAM_INPUT;
    if (descriptor->kind == STREAM_DEVICE && S_ISSOCK(descriptor->identity.mode))
        channel_pass_rings_to(fd);
    if (descriptor->kind == STREAM_FILE)
        describe_file(stream);
    if (descriptor->kind == STREAM_TERMINAL)
        terminal_describe(stream);
    if (descriptor->kind == STREAM_OUTPUT || descriptor->kind == STREAM_DUPLEX) {
        struct pollfd output = {.fd = fd};
        descriptor->broken = poll(&output, 1, 0) > 0;
        output_open(stream, fd);
        descriptor->alone = may_open_by_name(fd);
    }
}

/* Input that an earlier keeper was offered was only peeked at, so it can be offered again. */
static void describe(struct stream *stream) {
    const struct descriptor *descriptor = &stream->descriptor;
    int fd = *stream->numbers;
    stream->sent = stream->taken = 0;
    stream->at_eof = stream->recalling = stream->sending = false;
    offered_drop(&stream->unread, SIZE_MAX);
    char *path = channel_scratch + sizeof *descriptor;
    ssize_t length = readlink(proc_fd_path(fd), path, PATH_MAX);
    length = length < 0 ? 0 : length;
    path[length++] = 0;
    length += file_read_margins(stream, path + length);
    memcpy(channel_scratch, descriptor, sizeof *descriptor);
    channel_send(MESSAGE_DESCRIPTOR, 0, 0, channel_scratch, sizeof *descriptor + length);
    for (size_t i = 0; i < stream->count; i++)
        if (fcntl(stream->numbers[i], F_GETFD) == 0) /* The ghost's own are closed on exec. */
            channel_tell(MESSAGE_NUMBER, stream->index, stream->numbers[i]);
}

const char *descriptor_name(int fd) {
    static char name[PATH_MAX + 64];
    char target[PATH_MAX] = "";
    ssize_t length = readlink(proc_fd_path(fd), target, sizeof target - 1);
    target[length < 0 ? 0 : length] = 0;
    snprintf(name, sizeof name, "%d (%s)", fd, target);
    return name;
}

void descriptors_find(void) {
    DIR *listing = opendir("/proc/self/fd");
    if (!listing)
        return obstacle_note("unlisted descriptors", "");
    for (struct dirent *entry; !obstacle_found() && (entry = readdir(listing));) {
        int fd = atoi(entry->d_name);
        bool inherited = entry->d_name[0] != '.' && fcntl(fd, F_GETFD) == 0;
        if (inherited && !add(fd) && (fd <= 2 || !program.context.by_hand))
            obstacle_note("descriptor", descriptor_name(fd));
    }
    closedir(listing);
    int terminal = has_terminal() ? -1 : terminal_open();
    if (terminal >= 0)
        add(terminal);
    for (size_t i = 0, count = stream_count; i < count; i++)
        if (streams[i].descriptor.is_paired && !add_answer(i))
            obstacle_note("descriptor limit", "");
    /* The ghost needs up to one descriptor of its own for each stream, and a few more. */
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    if (files.rlim_cur < 2 * stream_count + 17)
        obstacle_note("descriptor limit", "");
    for (size_t i = 0; i < stream_count && !obstacle_found(); i++)
        prepare(&streams[i]);
}

void descriptors_send(void) {
    for (size_t i = 0; i < stream_count; i++)
        describe(&streams[i]);
}

void stream_fail(struct stream *stream, const char *what) {
    char line[2 * PATH_MAX];
    if (stream->failed)
        return;
    snprintf(line, sizeof line, "descriptor %s %s; keep the program on this host with `--stay %s`, "
             "or a stay rule", descriptor_name(*stream->numbers), what, base_name(program.path));
    program_warn("%s", line);
    program_fail_job(FAILURE_OUTPUT, line);
    stream->failed = output_lost = true;
}

void stream_close(struct stream *stream) {
    bool own_sink = stream->sink.fd >= 0;
    for (size_t i = 0; i < stream->count; i++) {
        own_sink &= stream->sink.fd != stream->numbers[i];
        close(stream->numbers[i]);
    }
    if (own_sink)
        close(stream->sink.fd);
    turn_yield(&stream->turn, true);
    sink_clear(&stream->sink);
    offered_drop(&stream->unread, SIZE_MAX);
    stream->closed = true;
}
