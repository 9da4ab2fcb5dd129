#include "trace.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* protocol/trace.py has the same limit, and the meaning of each field. */
enum { MAX_FILE = 32 << 20, LONG_RECORD = 4096, SHORT_RECORD = 512, ENDING = 8 };

struct line {
    char *start, *at, *end;
    bool cut;
};

int64_t trace_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * INT64_C(1000000) + now.tv_nsec / 1000;
}

static void put(struct line *line, char first, char second) {
    line->cut |= line->end - line->at < ENDING;
    if (line->cut) return;
    *line->at++ = first;
    if (second) *line->at++ = second;
}

static void put_text(struct line *line, const char *text) {
    put(line, '\t', 0);
    for (; *text && !line->cut; text++) {
        char escaped = *text == '\t' ? 't' : *text == '\n' ? 'n' : *text == '\\' ? '\\' : 0;
        put(line, escaped ? '\\' : *text, escaped);
    }
}

static void put_number(struct line *line, int64_t number) {
    char digits[24] = "", *first = digits + sizeof digits - 1;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0) *--first = '-';
    put_text(line, first);
}

static struct line begin(char *buffer, size_t size, char kind, int64_t time, pid_t pid) {
    struct line line = {buffer, buffer, buffer + size, false};
    put(&line, kind, 0);
    put_number(&line, time);
    put_number(&line, pid);
    return line;
}

/* Under `ulimit -f` a write to a long trace would kill the user's process with SIGXFSZ. The
 * margin is for what others append in the meantime. */
static bool has_room(off_t size) {
    struct rlimit limit;
    return size >= 0 && size < MAX_FILE && getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
           limit.rlim_cur > (rlim_t)size + 64 * LONG_RECORD;
}

/* Raw calls, because libc's are cancellation points: a reaped child's status would be lost. */
static void append(const char *file, struct line *line) {
    int saved = errno;
    if (line->cut) *line->at++ = '\t', *line->at++ = '\\', *line->at++ = '+';
    *line->at++ = '\n';
    int flags = O_WRONLY | O_APPEND | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    int fd = (int)syscall(SYS_openat, AT_FDCWD, file, flags);
    if (fd >= 0) {
        if (has_room(lseek(fd, 0, SEEK_END)))
            syscall(SYS_write, fd, line->start, line->at - line->start);
        syscall(SYS_close, fd);
    }
    errno = saved;
}

void trace_started(const char *file, const struct trace_start *start) {
    char buffer[LONG_RECORD];
    struct line line = begin(buffer, sizeof buffer, 'X', start->time, start->pid);
    put_number(&line, start->parent);
    put_text(&line, start->attempt);
    put_text(&line, start->reason);
    put_text(&line, start->path);
    for (char *const *word = start->argv; word && *word && !line.cut; word++)
        put_text(&line, *word);
    append(file, &line);
}

void trace_failed(const char *file) {
    char buffer[SHORT_RECORD];
    struct line line = begin(buffer, sizeof buffer, 'F', trace_now(), getpid());
    append(file, &line);
}

void trace_moved(const char *file, const char *node, int slot) {
    char buffer[SHORT_RECORD];
    struct line line = begin(buffer, sizeof buffer, 'M', trace_now(), getpid());
    put_number(&line, slot);
    put_text(&line, node);
    append(file, &line);
}

void trace_stayed(const char *file, const char *reason) {
    char buffer[LONG_RECORD];
    struct line line = begin(buffer, sizeof buffer, 'S', trace_now(), getpid());
    put_text(&line, reason);
    append(file, &line);
}

void trace_relayed(const char *file, const char *node, const char *text, size_t length) {
    char buffer[LONG_RECORD + SHORT_RECORD];
    struct line line = {buffer, buffer, buffer + sizeof buffer, false};
    if (length && *text != '@') {
        put(&line, '@', 0);
        put_text(&line, node);
        put(&line, '\t', 0);
    }
    for (size_t i = 0; i < length; i++) put(&line, text[i], 0);
    append(file, &line);
}

static void append_end(const char *file, char kind, pid_t pid, int status,
                       const struct rusage *usage) {
    char buffer[SHORT_RECORD];
    struct line line = begin(buffer, sizeof buffer, kind, trace_now(), pid);
    put_number(&line, getpid());
    put_number(&line, status);
    put_number(&line, usage->ru_utime.tv_sec * INT64_C(1000000) + usage->ru_utime.tv_usec);
    put_number(&line, usage->ru_stime.tv_sec * INT64_C(1000000) + usage->ru_stime.tv_usec);
    put_number(&line, usage->ru_maxrss);
    append(file, &line);
}

void trace_ended(const char *file, int status, const struct rusage *usage) {
    append_end(file, 'E', getpid(), status, usage);
}

void trace_reaped(const char *file, pid_t pid, int status, const struct rusage *usage) {
    append_end(file, 'R', pid, status, usage);
}
