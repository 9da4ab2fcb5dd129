#include "scoreboard.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

enum { MILLION = 1000000, RECENT_MICROSECONDS = 2 * MILLION };

struct signal_note {
    int64_t time;
    int32_t sender, target, signal, unused;
};

struct usage_note {
    int64_t pid, user, system, peak;
};

struct measurement_note {
    int64_t pid;
    struct measurement measurement;
};

/* Of two notes that meet in one place, the older is lost. The file is sparse. */
enum {
    FAILURE_SIZE = 764,
    PATIENCE_AT = FAILURE_SIZE,
    FULL_DISK_AT = PATIENCE_AT + sizeof(uint32_t),
    SIGNAL_PLACES = 1021,
    USAGE_PLACES = 32768,
    SIGNALS_AT = FULL_DISK_AT + SCOREBOARD_PATH_SIZE,
    USAGES_AT = SIGNALS_AT + SIGNAL_PLACES * sizeof(struct signal_note),
    MEASUREMENTS_AT = USAGES_AT + USAGE_PLACES * sizeof(struct usage_note),
};

/* Raw calls, because libc's are cancellation points: a reaped child's status would be lost. */
static bool transfer(const char *file, long call, void *note, size_t size, off_t place) {
    int saved = errno;
    int fd = (int)syscall(SYS_openat, AT_FDCWD, file, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    bool done = fd >= 0 && lseek(fd, place, SEEK_SET) == place &&
                syscall(call, fd, note, size) == (long)size;
    if (fd >= 0) syscall(SYS_close, fd);
    errno = saved;
    return done;
}

/* Past `ulimit -f` the write would kill the user's process. */
static bool store(const char *file, void *note, size_t size, off_t place) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= place + size &&
           transfer(file, SYS_write, note, size, place);
}

static int64_t microseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (int64_t)MILLION + now.tv_nsec / 1000;
}

static off_t signal_place(pid_t target, int signal) {
    uint32_t key = (uint32_t)target * 67 + (uint32_t)signal;
    return SIGNALS_AT + key % SIGNAL_PLACES * sizeof(struct signal_note);
}

void scoreboard_note_signal(const char *file, pid_t target, int signal) {
    struct signal_note note = {microseconds_now(), getpid(), target, signal, 0};
    store(file, &note, sizeof note, signal_place(target, signal));
}

int64_t scoreboard_recent_signal(const char *file, pid_t target, int signal, pid_t *sender) {
    struct signal_note note = {0};
    transfer(file, SYS_read, &note, sizeof note, signal_place(target, signal));
    *sender = note.sender;
    bool recent = note.time > microseconds_now() - RECENT_MICROSECONDS;
    return recent && note.target == target && note.signal == signal ? note.time : 0;
}

static off_t usage_place(pid_t pid) {
    return USAGES_AT + pid % USAGE_PLACES * sizeof(struct usage_note);
}

struct rusage scoreboard_usage(const char *file, pid_t pid) {
    struct usage_note note;
    if (!transfer(file, SYS_read, &note, sizeof note, usage_place(pid)) || note.pid != pid)
        return (struct rusage){0};
    return (struct rusage){.ru_utime = {note.user / MILLION, note.user % MILLION},
                           .ru_stime = {note.system / MILLION, note.system % MILLION},
                           .ru_maxrss = note.peak};
}

static off_t measurement_place(pid_t pid) {
    return MEASUREMENTS_AT + pid % USAGE_PLACES * sizeof(struct measurement_note);
}

bool scoreboard_measurement(const char *file, pid_t ghost, struct measurement *measurement) {
    struct measurement_note note = {0};
    transfer(file, SYS_read, &note, sizeof note, measurement_place(ghost));
    *measurement = note.measurement;
    return note.pid == ghost;
}

void scoreboard_note_measurement(const char *file, const struct measurement *measurement) {
    struct measurement_note note = {0};
    if (measurement) note = (struct measurement_note){getpid(), *measurement};
    if (measurement || scoreboard_measurement(file, getpid(), &note.measurement))
        store(file, &note, sizeof note, measurement_place(getpid()));
}

void usage_add(struct rusage *usage, const struct rusage *more) {
    timeradd(&usage->ru_utime, &more->ru_utime, &usage->ru_utime);
    timeradd(&usage->ru_stime, &more->ru_stime, &usage->ru_stime);
    if (more->ru_maxrss > usage->ru_maxrss) usage->ru_maxrss = more->ru_maxrss;
}

static int64_t microseconds(struct timeval time) {
    return time.tv_sec * (int64_t)MILLION + time.tv_usec;
}

void scoreboard_add_usage(const char *file, const struct rusage *usage) {
    struct rusage sum = scoreboard_usage(file, getpid());
    usage_add(&sum, usage);
    struct usage_note note = {getpid(), microseconds(sum.ru_utime), microseconds(sum.ru_stime),
                              sum.ru_maxrss};
    store(file, &note, sizeof note, usage_place(getpid()));
}

struct rusage scoreboard_inherit_usage(const char *file, pid_t child) {
    struct rusage usage = scoreboard_usage(file, child);
    if (usage.ru_maxrss || timerisset(&usage.ru_utime) || timerisset(&usage.ru_stime)) {
        store(file, &(struct usage_note){0}, sizeof(struct usage_note), usage_place(child));
        scoreboard_add_usage(file, &usage);
    }
    return usage;
}

bool scoreboard_fail_job(const char *file, enum failure failure, const char *line) {
    char note[FAILURE_SIZE] = {(char)failure};
    memcpy(note + 1, line, strnlen(line, sizeof note - 2));
    return store(file, note, sizeof note, 0);
}

bool scoreboard_says_failed(const char *file) {
    char failure = 0;
    return transfer(file, SYS_read, &failure, 1, 0) && failure;
}

uint32_t scoreboard_patience(const char *file) {
    uint32_t seconds = 0;
    transfer(file, SYS_read, &seconds, sizeof seconds, PATIENCE_AT);
    return seconds;
}

void scoreboard_note_full_disk(const char *file, const char *path) {
    char note[SCOREBOARD_PATH_SIZE] = "";
    memcpy(note, path, strnlen(path, sizeof note - 1));
    store(file, note, sizeof note, FULL_DISK_AT);
}

bool scoreboard_full_disk(const char *file, char path[SCOREBOARD_PATH_SIZE]) {
    bool found = transfer(file, SYS_read, path, SCOREBOARD_PATH_SIZE, FULL_DISK_AT);
    path[SCOREBOARD_PATH_SIZE - 1] = 0;
    return found && *path;
}
