/* qsub and all of its kin. It hands its command line to the spooler, and does as it is told.
 * If the spooler goes away it makes the same call again, and prints only what is new. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "user_io.h"
#include "frames.h"
#include "handover.h"
#include "home.h"
#include "replay.h"

enum { MAX_LINKS = 40, REPEAT_PAUSE_US = 20000, WATCHER_PATIENCE_MS = 10000 };

struct stream {
    int fd;
    size_t written, received; /* In all calls, and in this one. */
};

static volatile sig_atomic_t interrupt;
static int watcher = -1; /* Gets our output in place of the user: see admin/run_watcher.py. */

static void add_text(struct bytes *call, const char *text) {
    bytes_add(call, text, strlen(text) + 1);
}

static void add_number(struct bytes *call, int number) {
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    add_text(call, text);
}

/* As the shell names it, symbolic links and all, if $PWD is true. It may go before a repeat. */
static void add_directory(struct bytes *call) {
    static const char *directory;
    directory = directory ?: get_current_dir_name() ?: "";
    add_text(call, directory);
}

/* The last link on the way to this program: its name is the command, its folder the dialect. */
static void add_link(struct bytes *call, const char *argv0) {
    char path[2 * PATH_MAX], target[PATH_MAX], chosen[2 * PATH_MAX];
    snprintf(chosen, sizeof chosen, "%s", argv0);
    snprintf(path, sizeof path, "%s", (const char *)getauxval(AT_EXECFN));
    for (int hop = 0; hop < MAX_LINKS; hop++) {
        ssize_t size = readlink(path, target, sizeof target - 1);
        if (size < 0 || strcmp(basename(path), "client") == 0) break;
        target[size] = '\0';
        strcpy(chosen, path);
        char *rest = target[0] == '/' ? path : basename(path);
        snprintf(rest, sizeof path - (rest - path), "%s", target);
    }
    add_text(call, chosen);
}

static bool send_call(int fd, const char *id, bool repeated, int argc, char **argv) {
    struct bytes call = {0};
    mode_t mask = umask(0);
    umask(mask);
    bytes_add(&call, &(char){PROTOCOL_VERSION}, 1);
    add_text(&call, id);
    add_number(&call, repeated);
    add_number(&call, mask);
    add_number(&call, isatty(0));
    add_directory(&call);
    add_link(&call, argv[0]);
    add_number(&call, argc - 1);
    for (int i = 1; i < argc; i++) add_text(&call, argv[i]);
    for (char **entry = environ; *entry; entry++) add_text(&call, *entry);
    bool sent = frame_send(fd, CALL, &call);
    free(call.data);
    return sent;
}

static void print(struct stream *stream, const struct bytes *text) {
    stream->received += text->size;
    if (stream->received <= stream->written) return;
    size_t fresh = stream->received - stream->written;
    stream->written = stream->received;
    if (stream->fd == 1 && watcher >= 0)
        send(watcher, text->data + text->size - fresh, fresh, MSG_NOSIGNAL);
    else if (!write_all(stream->fd, text->data + text->size - fresh, fresh) && stream->fd == 1)
        err(1, "cannot write its output");
}

static void find_watcher(void) {
    const char *number = getenv("BPSPOOL_WATCHER");
    if (number && fcntl(atoi(number), F_SETFD, FD_CLOEXEC) == 0) watcher = atoi(number);
    unsetenv("BPSPOOL_WATCHER");
}

static _Noreturn void end_with(int status) {
    if (watcher >= 0 && shutdown(watcher, SHUT_WR) == 0)
        poll(&(struct pollfd){watcher, POLLIN, 0}, 1, WATCHER_PATIENCE_MS);
    if (status >= 0) exit(status);
    sigset_t all;
    sigfillset(&all);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); /* It would overwrite the program's own. */
    signal(-status, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &all, NULL);
    raise(-status);
    exit(128 - status);
}

/* A second signal ends us, in case the spooler is away. */
static void note_interrupt(int number) {
    interrupt = number;
    signal(number, SIG_DFL);
}

static const int interrupts[] = {SIGINT, SIGTERM, SIGHUP};

static void catch_interrupts(void) {
    for (size_t i = 0; i < sizeof interrupts / sizeof *interrupts; i++)
        if (signal(interrupts[i], note_interrupt) == SIG_IGN) signal(interrupts[i], SIG_IGN);
}

static void await_frame(int fd) {
    sigset_t held, before;
    sigemptyset(&held);
    for (size_t i = 0; i < sizeof interrupts / sizeof *interrupts; i++)
        sigaddset(&held, interrupts[i]);
    sigprocmask(SIG_BLOCK, &held, &before);
    do {
        if (interrupt && frame_send_number(fd, INTERRUPT, interrupt, NULL)) interrupt = 0;
    } while (ppoll(&(struct pollfd){fd, POLLIN, 0}, 1, NULL, &before) < 0 && errno == EINTR);
    sigprocmask(SIG_SETMASK, &before, NULL);
}

static int carry_out(enum kind kind, const struct bytes *request, struct bytes *data,
                     bool repeated) {
    switch (kind) {
    case READ: return user_read(request, data);
    case WRITE: return user_write(request, O_TRUNC);
    case CREATE: return user_write(request, O_EXCL);
    case REMOVE: return unlink(request->data) < 0 ? -errno : 0;
    case STAT: return user_mode(request->data);
    case READ_PART: return user_read_part(request, data);
    case GLOB: return user_glob(request->data, data);
    case CAPTURE: return user_capture(request, data);
    case RUN:
    case RUN_ONCE: return user_run(request, repeated, kind == RUN_ONCE);
    default: errx(2, "the spooler is newer than this command; run `bpspool link` again");
    }
}

/* Returns only if the connection is lost. */
static void obey(int fd, bool repeated) {
    static struct stream out = {.fd = 1}, errors = {.fd = 2};
    static struct bytes request, data;
    static bool catching;
    out.received = errors.received = 0;
    replay_rewind();
    for (enum kind kind;;) {
        if (catching) await_frame(fd);
        if (!frame_receive(fd, &kind, &request)) return;
        int result;
        data.size = 0;
        switch (kind) {
        case OUT: print(&out, &request); continue;
        case ERR: print(&errors, &request); continue;
        case NOTICE: write_all(2, request.data, request.size); continue;
        case CATCH: catch_interrupts(), catching = true; continue;
        case EXIT: end_with(frame_number(&request));
        case BECOME: user_become(&request);
        default: break;
        }
        if (!replay_recall(kind, &request, &result, &data)) {
            result = carry_out(kind, &request, &data, repeated);
            replay_note(kind, &request, result, &data);
        }
        frame_send_number(fd, ANSWER, result, result < 0 ? NULL : &data);
    }
}

/* Anyone can read our arguments in /proc, and `qsub -sync y -v TOKEN=x` stays for as long as its
 * job. Returns a copy, and blots out all that follows an equals sign in the originals. */
static char **conceal_values(int argc, char **argv) {
    char **copy = calloc(argc + 1, sizeof *copy);
    for (int i = 0; i < argc; i++) {
        if (!copy || !(copy[i] = strdup(argv[i]))) err(2, "cannot keep its arguments");
        char *equals = strchr(argv[i], '=');
        if (i > 0 && equals) memset(equals + 1, '*', strlen(equals + 1));
    }
    return copy;
}

int main(int argc, char **argv) {
    if (argc < 1) return 2;
    argv = conceal_values(argc, argv);
    if (strcmp(argv[0], "bpspool-run") == 0) {
        program_invocation_short_name = "bpspool";
        find_watcher();
    }
    handover_conceal(environ);
    unsigned long long random[2];
    char id[33];
    if (getrandom(random, sizeof random, 0) != sizeof random) err(2, "getrandom");
    snprintf(id, sizeof id, "%016llx%016llx", random[0], random[1]);
    for (bool repeated = false;; repeated = true) {
        int fd = connect_to_spooler(repeated);
        send_call(fd, id, repeated, argc, argv); /* Even so, a refusal may wait to be read. */
        obey(fd, repeated);
        close(fd);
        usleep(REPEAT_PAUSE_US);
    }
}
