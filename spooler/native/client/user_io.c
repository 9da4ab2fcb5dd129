/* Reads and writes the user's files, and runs programs. */
#include "user_io.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "drop_pages.h"

static int read_all(int fd, struct bytes *content) {
    for (;;) {
        bytes_reserve(content, 65536);
        ssize_t size = read(fd, content->data + content->size, 65536);
        if (size == 0) return 0;
        if (size > 0 && (content->size += size) > MAX_FILE) return -EFBIG;
        if (size < 0 && errno == EAGAIN) poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1);
        else if (size < 0 && errno != EINTR) return -errno;
    }
}

int user_read(const struct bytes *request, struct bytes *content) {
    static struct bytes input;
    static int input_result = 1;
    if (request->size == 0) {
        if (input_result > 0) input_result = read_all(0, &input);
        bytes_add(content, input.data, input.size);
        return input_result;
    }
    int fd = open(request->data, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return -errno;
    int result = read_all(fd, content);
    close(fd);
    return result;
}

int user_write(const struct bytes *request, int flags) {
    size_t path = strlen(request->data) + 1;
    if (path > request->size) return -EINVAL;
    int fd = open(request->data, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666);
    if (fd < 0) return -errno;
    int result = write_all(fd, request->data + path, request->size - path) ? 0 : -errno;
    return close(fd) < 0 && result == 0 ? -errno : result;
}

int user_mode(const char *path) {
    struct stat status;
    return stat(path, &status) < 0 ? -errno : (int)status.st_mode;
}

int user_read_part(const struct bytes *request, struct bytes *content) {
    enum { PART = 1 << 20 };
    int fd = open(request->data, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return -errno;
    bytes_reserve(content, PART);
    ssize_t size = pread(fd, content->data, PART, atoll(strchr(request->data, 0) + 1));
    int result = size < 0 ? -errno : 0;
    content->size = size < 0 ? 0 : size;
    close(fd);
    return result;
}

/* Extends `path`, which is `length` long, by whatever matches. glob(3) would bring the password
   database into a static program. */
static void match(char *path, size_t length, const char *pattern, struct bytes *paths) {
    size_t slashes = strspn(pattern, "/"), size = strcspn(pattern + slashes, "/");
    if (length + slashes + size + NAME_MAX + 2 > PATH_MAX || paths->size > MAX_FILE) return;
    *(char *)mempcpy(path + length, pattern, slashes) = 0;
    length += slashes, pattern += slashes;
    struct stat status;
    if (!size) {
        if (stat(path, &status) < 0) return;
        if (S_ISDIR(status.st_mode) && path[length - 1] != '/') strcpy(path + length++, "/");
        bytes_add(paths, path, length + 1);
        return;
    }
    char *name = strndupa(pattern, size);
    if (!strpbrk(name, "*?[")) {
        match(path, stpcpy(path + length, name) - path, pattern + size, paths);
        return;
    }
    DIR *folder = opendir(length ? path : ".");
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        bool is_link_up = !strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..");
        if (!is_link_up && !fnmatch(name, entry->d_name, FNM_PERIOD))
            match(path, stpcpy(path + length, entry->d_name) - path, pattern + size, paths);
    }
    if (folder) closedir(folder);
}

int user_glob(const char *pattern, struct bytes *paths) {
    char path[PATH_MAX];
    match(path, 0, pattern, paths);
    return paths->size > MAX_FILE ? -E2BIG : 0;
}

int user_capture(const struct bytes *request, struct bytes *output) {
    int ends[2], status = 0;
    if (pipe2(ends, O_CLOEXEC) < 0) return -errno;
    signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], 1);
        user_become(request);
    }
    int result = child < 0 ? -errno : 0;
    close(ends[1]);
    if (child > 0) result = read_all(ends[0], output);
    close(ends[0]);
    while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {}
    return result < 0 ? result : status;
}

void user_become(const struct bytes *request) {
    int count = frame_number(request);
    char **strings = calloc(request->size + 2, sizeof *strings), **next = strings;
    if (!strings || !count) errx(2, "the spooler asked for no program");
    for (char *text = request->data + 4; text < request->data + request->size;) {
        *next++ = text;
        if (next - strings == abs(count)) next++; /* The NULL that ends argv. */
        text += strlen(text) + 1;
    }
    if (count > 0) environ = strings + count + 1;
    execvp(strings[0], strings);
    err(errno == ENOENT ? 127 : 126, "%s", strings[0]);
}

/* The terminal's signals reach the child by themselves; those sent to us alone are passed on. */
static int await_child(pid_t child, const sigset_t *relayed) {
    for (;;) {
        int status;
        siginfo_t info;
        pid_t ended = waitpid(child, &status, WNOHANG);
        if (ended) return ended < 0 ? -errno : status;
        if (sigtimedwait(relayed, &info, &(struct timespec){0, 50000000}) < 0) {
            drop_program_pages();
            if (sigwaitinfo(relayed, &info) < 0) continue;
        }
        if (info.si_signo != SIGCHLD && info.si_code <= 0) kill(child, info.si_signo);
    }
}

int user_run(const struct bytes *request, bool repeated, bool once) {
    static struct bytes last;
    static int last_status;
    bool same = last.size == request->size && !memcmp(last.data, request->data, last.size);
    if (repeated && last.size && (once || same))
        return last_status;

    static const int signals[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT,
                                  SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};
    sigset_t relayed, before;
    sigemptyset(&relayed);
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) sigaddset(&relayed, signals[i]);
    sigprocmask(SIG_BLOCK, &relayed, &before);
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (child == 0) {
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &before, NULL);
        user_become(request);
    }
    last_status = child < 0 ? -errno : await_child(child, &relayed);
    while (sigtimedwait(&relayed, NULL, &(struct timespec){0}) > 0) {} /* Meant for the child. */
    signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &before, NULL);
    last.size = 0;
    bytes_add(&last, request->data, request->size);
    return last_status;
}
