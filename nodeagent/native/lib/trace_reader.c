#include "trace_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { BLOCK = 2048, MAX_DIGITS = 18 };

static const char *take_number(const char *at, int64_t *number) {
    if (*at != '\t') return at;
    for (int digits = 0; *++at >= '0' && *at <= '9' && digits < MAX_DIGITS; digits++)
        *number = *number * 10 + (*at - '0');
    return at;
}

static void parse(const char *line, void (*visit)(const struct trace_record *)) {
    struct trace_record record = {.kind = *line};
    if (*line == '\n') return;
    const char *at = take_number(take_number(line + 1, &record.time), &record.pid);
    for (size_t i = 0; i < sizeof record.fields / sizeof *record.fields; i++)
        at = take_number(at, &record.fields[i]);
    if (*at == '\n' && record.pid) visit(&record);
}

off_t trace_read(const char *file, off_t offset, void (*visit)(const struct trace_record *)) {
    int saved = errno;
    int fd = (int)syscall(SYS_openat, AT_FDCWD, file, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    char block[BLOCK];
    for (ssize_t length = BLOCK; length == BLOCK;) {
        length = syscall(SYS_pread64, fd, block, BLOCK, offset);
        const char *line = block, *end;
        for (; length > 0 && (end = memchr(line, '\n', block + length - line)); line = end + 1)
            parse(line, visit);
        /* A line that fills the block is an exec's. */
        offset += line == block && length == BLOCK ? BLOCK : line - block;
    }
    if (fd >= 0) syscall(SYS_close, fd);
    errno = saved;
    return offset;
}

off_t trace_length(const char *file) {
    struct stat status;
    return stat(file, &status) == 0 ? status.st_size : 0;
}
