/* Keeps what went wrong behind a program's back, until its keeper asks. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "viewfs.h"

enum { ANCESTORS_MAX = 64 };

struct failure {
    struct failure *next;
    int ancestors[ANCESTORS_MAX]; /* None if the process had gone: whoever asks next then gets it.
                                   */
    char *text;
};

static struct failure *failures;

bool read_process_file(int pid, const char *name, char *text, size_t room) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, room - 1);
    if (fd >= 0)
        close(fd);
    text[length > 0 ? length : 0] = 0;
    return length > 0;
}

/* `stat` would wait for a process that is in an exec, which may be waiting for this one. */
static int parent_of(int pid) {
    char text[512];
    const char *line =
        read_process_file(pid, "status", text, sizeof text) ? strstr(text, "\nPPid:") : NULL;
    return line ? atoi(line + strlen("\nPPid:")) : 0;
}

void failure_add(int pid, const char *format, ...) {
    struct failure *added = allocate(sizeof *added), **at = &failures;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&added->text, format, arguments) < 0)
        added->text = duplicate(format, strlen(format));
    va_end(arguments);
    for (int i = 0; i < ANCESTORS_MAX && (pid = parent_of(pid)) > 0; i++)
        added->ancestors[i] = pid;
    while (*at && memcmp((*at)->ancestors, added->ancestors, sizeof added->ancestors) != 0)
        at = &(*at)->next;
    if (!*at) {
        *at = added;
        return;
    }
    free(added->text); /* The first one is the cause. */
    free(added);
}

static bool concerns(const struct failure *failure, int ancestor) {
    for (int i = 0; i < ANCESTORS_MAX; i++)
        if (failure->ancestors[i] == ancestor)
            return true;
    return !failure->ancestors[0];
}

char *failure_take(int ancestor) {
    struct failure **at = &failures;
    while (*at && !concerns(*at, ancestor))
        at = &(*at)->next;
    struct failure *failure = *at;
    if (!failure)
        return NULL;
    char *text = failure->text;
    *at = failure->next;
    free(failure);
    return text;
}
