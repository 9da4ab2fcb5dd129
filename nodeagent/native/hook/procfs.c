/* Shows a moved program's memory and CPU time in its ghost's stat, statm and status in /proc, which
 * is where ps and psutil look. Such a file is opened as usual, and then replaced by an edited copy. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "executable.h"
#include "hook.h"
#include "paths.h"
#include "scoreboard.h"

enum { TEXT_MAX = 4096, GROWTH_MAX = 256, KEPT = -1 };

/* Gives the number that is to replace a line's word, or KEPT. The first word has index 0. */
typedef int64_t editor(const struct measurement *used, const char *line, int index);

static int64_t pages(int64_t kilobytes) { return kilobytes / (getpagesize() / 1024); }

static int64_t edit_stat(const struct measurement *used, const char *line, int index) {
    (void)line;
    switch (index + STAT_STATE - 1) {
    case STAT_USER: return used->user_ticks;
    case STAT_SYSTEM: return used->system_ticks;
    case STAT_VIRTUAL: return used->virtual_kilobytes * 1024;
    case STAT_RESIDENT: return pages(used->resident_kilobytes);
    default: return KEPT;
    }
}

static int64_t edit_statm(const struct measurement *used, const char *line, int index) {
    (void)line;
    if (index > 1) return KEPT;
    return pages(index ? used->resident_kilobytes : used->virtual_kilobytes);
}

static bool starts(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

static int64_t edit_status(const struct measurement *used, const char *line, int index) {
    if (index != 1) return KEPT;
    if (starts(line, "VmRSS:") || starts(line, "RssAnon:")) return used->resident_kilobytes;
    if (starts(line, "VmSize:") || starts(line, "VmPeak:")) return used->virtual_kilobytes;
    return starts(line, "VmHWM:") ? used->peak_kilobytes : KEPT;
}

static editor *editor_for(const char *name) {
    if (!starts(name, "stat")) return NULL;
    name += strlen("stat");
    return !*name ? edit_stat : !strcmp(name, "m") ? edit_statm : !strcmp(name, "us") ? edit_status : NULL;
}

/* Returns the end of the copy. In stat, words count from the end of the command's name. */
static char *copy_edited(char *copy, const char *text, editor *edit, const struct measurement *used) {
    const char *line = edit == edit_stat ? strrchr(text, ')') ?: text : text;
    copy = mempcpy(copy, text, line - text);
    int index = 0;
    for (const char *at = line; *at; index++) {
        size_t word = strcspn(at, " \t\n"), gap = strspn(at + word, " \t\n");
        int64_t value = edit(used, line, index);
        copy = value == KEPT ? mempcpy(copy, at, word) : copy + sprintf(copy, "%" PRId64, value);
        copy = mempcpy(copy, at + word, gap);
        at += word + gap;
        if (at[-1] == '\n') line = at, index = -1;
    }
    return copy;
}

static bool read_link(char *target, size_t size, const char *format, int number) {
    char path[48];
    snprintf(path, sizeof path, format, number);
    ssize_t length = readlink(path, target, size - 1);
    target[length < 0 ? 0 : length] = 0;
    return length > 0;
}

bool is_ghost(pid_t pid) {
    char target[HOOK_PATH_MAX];
    return read_link(target, sizeof target, "/proc/%d/exe", pid) && starts(base_name(target), "ghost");
}

/* The pid of the ghost that the open file is about, or 0. A descriptor tells more than its path,
 * which may be relative. */
static pid_t ghost_described_by(int fd) {
    char target[HOOK_PATH_MAX];
    if (!read_link(target, sizeof target, "/proc/self/fd/%d", fd) || !starts(target, "/proc/")) return 0;
    pid_t pid = atoi(target + strlen("/proc/"));
    return is_ghost(pid) ? pid : 0;
}

/* Not inline, so that other opens need no room on the stack. Past `ulimit -f` the write would be fatal. */
__attribute__((noinline)) static void replace(int fd, editor *edit) {
    char text[TEXT_MAX], edited[TEXT_MAX + GROWTH_MAX];
    struct measurement used;
    struct rlimit size;
    pid_t ghost = ghost_described_by(fd);
    if (!ghost || !scoreboard_measurement(active_hook->scoreboard, ghost, &used) ||
        getrlimit(RLIMIT_FSIZE, &size) < 0 || size.rlim_cur < sizeof edited)
        return;
    ssize_t length = pread(fd, text, sizeof text, 0);
    if (length <= 0 || length == sizeof text) return;
    text[length] = 0;
    length = copy_edited(edited, text, edit, &used) - edited;
    int copy = memfd_create("bpspool", MFD_CLOEXEC);
    if (copy < 0) return;
    if (pwrite(copy, edited, length, 0) == length)
        dup3(copy, fd, fcntl(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
    close(copy);
}

void procfs_on_opened(int fd, const char *path) {
    editor *edit = active_hook ? editor_for(base_name(path)) : NULL;
    if (edit) {
        int saved = errno;
        replace(fd, edit);
        errno = saved;
    }
}
