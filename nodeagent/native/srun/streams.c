/* Gives every task all of srun's input, and passes their output on in whole lines, with labels.

   A lone task with no label gets srun's own descriptors, unless they are a terminal: its ghost is
   outside the terminal's foreground group. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "srun.h"

/* A task that does not read holds the others up only when it is MOST_INPUT behind. */
enum { CHUNK = 64 << 10, LONGEST_LINE = 1 << 20, MOST_INPUT = 64 << 20 };

static char *input;
static size_t input_length;
static bool input_ended;

static void *grown(void *memory, size_t size) {
    return realloc(memory, size) ?: (err(1, "cannot carry the step's streams"), NULL);
}

static int open_file(const char *path, int fd) {
    int writing = O_WRONLY | O_CREAT | O_APPEND | (number("append") ? 0 : O_TRUNC);
    int file = open(path, (fd ? writing : O_RDONLY) | O_CLOEXEC | O_NOCTTY, 0666);
    if (file < 0)
        err(1, "error: Could not open %s file %s", fd ? "output" : "input", path);
    return file;
}

static bool needs_pipe(const struct task *task, int fd, int file) {
    if (task == tasks && number("terminal"))
        return false;
    if (fd == 0)
        return file == 0 && (task_count > 1 || isatty(0));
    return task_count > 1 || number("label") || isatty(file);
}

/* Every file is emptied before any task can write. */
void streams_open(void) {
    for (struct task *task = tasks; task < tasks + task_count; task++) {
        task->input = task->outputs[0].from = task->outputs[1].from = -1;
        for (int fd = 0, ends[2]; fd < 3; fd++) {
            int file = task->theirs[fd] = *task->paths[fd] ? open_file(task->paths[fd], fd) : fd;
            if (!needs_pipe(task, fd, file))
                continue;
            if (pipe2(ends, O_CLOEXEC) < 0)
                err(1, "error: cannot make pipes for %d tasks; raise `ulimit -Hn`", task_count);
            task->theirs[fd] = ends[fd > 0];
            fcntl(ends[fd == 0], F_SETFL, O_NONBLOCK);
            if (fd == 0)
                task->input = ends[1];
            else
                task->outputs[fd - 1] = (struct output){.from = ends[0], .to = file};
        }
    }
}

static bool write_all(int fd, const char *data, size_t length) {
    while (length) {
        ssize_t written = write(fd, data, length);
        if (written < 0 && errno == EAGAIN)
            poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1);
        else if (written < 0 && errno != EINTR)
            return false;
        else if (written > 0)
            data += written, length -= written;
    }
    return true;
}

/* Passes on the first `length` bytes that have come. Output that is lost fails the step. */
static bool pass_on(struct output *output, int rank, size_t length) {
    char *text = output->partial;
    size_t size = length;
    if (number("label")) {
        FILE *labelled = open_memstream(&text, &size) ?: (err(1, "cannot label output"), NULL);
        int width = snprintf(NULL, 0, "%d", task_count - 1);
        for (char *at = output->partial, *end = at + length, *next; at < end; at = next) {
            next = (char *)(memchr(at, '\n', end - at) ?: end - 1) + 1;
            if (!output->in_line)
                fprintf(labelled, "%*d: ", width, rank);
            fwrite(at, 1, next - at, labelled);
            output->in_line = next[-1] != '\n';
        }
        fclose(labelled);
    }
    bool written = write_all(output->to, text, size);
    if (!written && errno != EPIPE)
        err(1, "error: cannot write the output of task %d", rank);
    if (text != output->partial)
        free(text);
    memmove(output->partial, output->partial + length, output->length -= length);
    return written;
}

static void close_output(struct output *output, int rank) {
    if (number("label") && (output->length || output->in_line))
        output->partial[output->length++] = '\n';
    pass_on(output, rank, output->length);
    close(output->from);
    output->from = -1;
}

/* Returns whether there may be more to read at once. */
static bool carry(struct output *output, int rank) {
    output->partial = grown(output->partial, output->length + CHUNK);
    ssize_t got = read(output->from, output->partial + output->length, CHUNK);
    if (got < 0 && errno == EAGAIN)
        return false;
    size_t ready = output->length += got > 0 ? got : 0;
    if ((task_count > 1 || number("label")) && !number("unbuffered") && ready < LONGEST_LINE) {
        char *newline = memrchr(output->partial, '\n', ready);
        ready = newline ? newline + 1 - output->partial : 0;
    }
    if (got <= 0 || !pass_on(output, rank, ready))
        close_output(output, rank);
    return output->from >= 0 && got == CHUNK;
}

static void close_input(struct task *task) {
    close(task->input);
    task->input = -1;
}

/* Forgets what every task has had, and returns whether some task is ready for more. */
static bool wants_input(void) {
    size_t done = input_length;
    bool is_wanted = false;
    for (struct task *task = tasks; task < tasks + task_count; task++) {
        if (task->input >= 0 && (task->ended || (input_ended && task->fed == input_length)))
            close_input(task);
        if (task->input >= 0) {
            done = task->fed < done ? task->fed : done;
            is_wanted |= task->fed == input_length;
        }
    }
    if (done && done >= input_length / 2) {
        memmove(input, input + done, input_length -= done);
        for (struct task *task = tasks; task < tasks + task_count; task++)
            task->fed -= task->input >= 0 ? done : 0;
    }
    return is_wanted && input_length < MOST_INPUT;
}

void streams_watch(struct pollfd *own_input, struct pollfd *polls) {
    *own_input = (struct pollfd){wants_input() ? 0 : -1, POLLIN, 0};
    for (struct task *task = tasks; task < tasks + task_count; task++) {
        *polls++ = (struct pollfd){task->fed < input_length ? task->input : -1, POLLOUT, 0};
        *polls++ = (struct pollfd){task->outputs[0].from, POLLIN, 0};
        *polls++ = (struct pollfd){task->outputs[1].from, POLLIN, 0};
    }
}

void streams_serve(const struct pollfd *own_input, const struct pollfd *polls) {
    if (own_input->revents) {
        input = grown(input, input_length + CHUNK);
        ssize_t got = read(0, input + input_length, CHUNK);
        input_length += got > 0 ? got : 0;
        input_ended = got == 0 || (got < 0 && errno != EAGAIN);
    }
    for (struct task *task = tasks; task < tasks + task_count; task++, polls += STREAM_POLLS) {
        if (polls[0].revents) {
            ssize_t written = write(task->input, input + task->fed, input_length - task->fed);
            task->fed += written > 0 ? written : 0;
            if (written < 0 && errno != EAGAIN)
                close_input(task);
        }
        for (int which = 0; which < 2; which++)
            if (polls[1 + which].revents)
                carry(&task->outputs[which], task - tasks);
    }
}

/* A ghost has written all of its program's output before it ends. */
void streams_finish(void) {
    for (int rank = 0; rank < task_count; rank++) {
        for (struct output *output = tasks[rank].outputs; output < tasks[rank].outputs + 2; output++) {
            while (output->from >= 0 && carry(output, rank))
                continue;
            if (output->from >= 0)
                close_output(output, rank);
        }
    }
}
