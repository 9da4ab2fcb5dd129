/* A stand-in for a heavy program. Its arguments are verbs, done in order:
 *
 *     ./heavy trap TERM say ready pause exit 3
 *
 * Every run first appends its host's name to $HEAVY_LOG. Output is unbuffered. A failed call
 * ends it with status 74, and a wait that lasts a minute with 75. Its copy ./gauge never moves.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef EDITION
#define EDITION "edition-1"
#endif
#define VERB(name) if (strcmp(verb, name) == 0)

enum { TICK_US = 20000, TICKS = 3000 };
static char **rest;
static char block[65536];
static volatile sig_atomic_t caught;

static long must(long result, const char *act) {
    if (result >= 0) return result;
    dprintf(2, "heavy: %s: %s\n", act, strerror(errno));
    exit(74);
}

static char *word(void) {
    if (*rest) return *rest++;
    dprintf(2, "heavy: a verb lacks its argument\n");
    exit(64);
}

static long number(void) { return atol(word()); }

static int signal_named(const char *name) {
    for (int n = 1; n < 32; n++)
        if (strcmp(sigabbrev_np(n), name) == 0) return n;
    return atoi(name);
}

static void put(int fd, const char *data, long size) {
    for (long done = 0; done < size;) done += must(write(fd, data + done, size - done), "write");
}

static void say(int fd, const char *text) { must(dprintf(fd, "%s\n", text), "write"); }

static void quote(const char *text) {
    putchar('[');
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        printf(*c < 32 || *c > 126 ? "\\x%02x" : "%c", *c);
    puts("]");
    fflush(stdout);
}

static void copy(int from, int to) {
    for (long n; (n = must(read(from, block, sizeof block), "read"));) put(to, block, n);
}

static void take(long left) {
    for (long n = 1; left && n; left -= n) {
        n = must(read(0, block, left < (long)sizeof block ? left : (long)sizeof block), "read");
        put(1, block, n);
    }
}

static void line(int fd) {
    size_t n = 0;
    while (n < sizeof block && must(read(fd, block + n, 1), "read") && block[n++] != '\n') {}
    put(1, block, n);
}

static void bytes(long left) {
    for (unsigned state = 1; left > 0; left -= sizeof block) {
        for (size_t i = 0; i < sizeof block; i++) block[i] = (state = state * 69069 + 1) >> 24;
        put(1, block, left < (long)sizeof block ? left : (long)sizeof block);
    }
}

static void limit(const char *name) {
    struct rlimit value;
    getrlimit(!strcmp(name, "files") ? RLIMIT_NOFILE : !strcmp(name, "stack") ? RLIMIT_STACK
                                                                              : RLIMIT_CPU, &value);
    dprintf(1, "%s %ld %ld\n", name, (long)value.rlim_cur, (long)value.rlim_max);
}

static void disposition(const char *name) {
    struct sigaction action;
    sigset_t blocked;
    sigaction(signal_named(name), NULL, &action);
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    dprintf(1, "%s %s%s\n", name, action.sa_handler == SIG_IGN ? "ignored" : "default",
            sigismember(&blocked, signal_named(name)) ? " blocked" : "");
}

static void descriptors(int to) {
    dprintf(to, "open:");
    for (int fd = 0; fd < 1024; fd++)
        if (fcntl(fd, F_GETFD) >= 0) dprintf(to, " %d", fd);
    dprintf(to, "\n");
}

static void append(const char *path, const char *text) {
    int fd = must(open(path, O_WRONLY | O_CREAT | O_APPEND, 0666), path);
    say(fd, text);
    must(close(fd), path);
}

static void tick(void) {
    static int count;
    if (++count > TICKS) exit(75);
    usleep(TICK_US);
}

/* The lock shows that it lives, and which process it is. */
static void beat(const char *path) {
    must(flock(must(open(path, O_WRONLY | O_CREAT, 0666), path), LOCK_SH), path);
    for (; !caught; tick()) append(path, "");
}

/* Only a pipe's writer is told whether it has room. */
static void await_full_input(void) {
    struct pollfd room = {must(open("/proc/self/fd/0", O_WRONLY), "input"), POLLOUT, 0};
    while (must(poll(&room, 1, 0), "poll")) tick();
    close(room.fd);
}

static void detach(void) {
    if (must(fork(), "fork")) _exit(0);
    setsid();
    if (must(fork(), "fork")) _exit(0);
}

static void note(int signal_number) { caught = signal_number; }

static void obey(const char *verb, const char *self) {
    VERB("exit") exit(number());
    else VERB("raise") raise(signal_named(word()));
    else VERB("run") must(execvp(*rest, rest), *rest);
    else VERB("daemon") detach();

    else VERB("say") say(1, word());
    else VERB("to") { int fd = number(); say(fd, word()); }
    else VERB("append") { char *path = word(); append(path, word()); }
    else VERB("bytes") bytes(number());
    else VERB("count") { char *tag = word(); for (long i = 1, n = number(); i <= n; i++) dprintf(1, "%s %ld\n", tag, i); }
    else VERB("alternate") for (long i = 1, n = number(); i <= n; i++) dprintf(2 - i % 2, "%ld\n", i);

    else VERB("cat") copy(0, 1);
    else VERB("read") { char *path = word(); copy(must(open(path, O_RDONLY), path), 1); }
    else VERB("save") { char *path = word(); copy(0, must(creat(path, 0666), path)); }
    else VERB("line") line(number());
    else VERB("take") take(number());
    else VERB("fgets") { if (fgets(block, sizeof block, stdin)) put(1, block, strlen(block)); }
    else VERB("seek") { int fd = number(); must(lseek(fd, number(), SEEK_SET), "seek"); }
    else VERB("close") must(close(number()), "close");

    else VERB("name") quote(self);
    else VERB("args") while (*rest) quote(word());
    else VERB("env") { char *value = getenv(word()); value ? quote(value) : say(1, "unset"); }
    else VERB("environ") for (char **entry = environ; *entry; entry++) quote(*entry);
    else VERB("cwd") say(1, getcwd(block, sizeof block) ? block : "nowhere");
    else VERB("umask") { mode_t mask = umask(0); umask(mask); dprintf(1, "%03o\n", mask); }
    else VERB("limit") limit(word());
    else VERB("signal") disposition(word());
    else VERB("fds") descriptors(number());
    else VERB("edition") say(1, EDITION);

    else VERB("sleep") usleep(number() * 1000);
    else VERB("await") for (char *path = word(); access(path, F_OK); ) tick();
    else VERB("beat") beat(word());
    else VERB("full") await_full_input();
    else VERB("trap") signal(signal_named(word()), note);
    else VERB("pause") { while (!caught) tick(); int n = caught; caught = 0; dprintf(1, "caught %s\n", sigabbrev_np(n)); }
    else { dprintf(2, "heavy: no such verb: %s\n", verb); exit(64); }
}

int main(int argc, char **argv) {
    char host[256], *log = getenv("HEAVY_LOG");
    if (log && gethostname(host, sizeof host) == 0) append(log, host);
    for (rest = argv + (argc > 0); *rest;) obey(word(), argv[0]);
    return 0;
}
