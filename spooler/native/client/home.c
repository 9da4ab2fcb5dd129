/* Finds the spooler's socket, and waits until someone answers on it. */
#include "home.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FIRST_PAUSE_MS = 10, LONGEST_PAUSE_MS = 250, HINT_AFTER_MS = 5000 };

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char SITE_HOME[] = "/var/lib/bpspool";

static bool holds(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX && access(path, F_OK) == 0;
}

/* On a node, a link in `folder` leads to the agent, which passes commands on. */
static bool find_agent(char home[static PATH_MAX], const char *folder, const char *host) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/agent@%s", folder, host) >= PATH_MAX || access(path, F_OK))
        return false;
    strcpy(home, path);
    return true;
}

/* Returns whether it is the user's private one. */
static bool find_home(char home[static PATH_MAX]) {
    char host[HOST_NAME_MAX + 1] = "";
    const char *chosen = setting("BPSPOOL_AGENT");
    if (!chosen) {
        gethostname(host, sizeof host - 1);
        chosen = setting("BPSPOOL_HOME");
        if (find_agent(home, chosen ?: "/var/lib/bpspool-agent", host)) return false;
    }
    if (!chosen && access("/etc/bpspool/bpspool.toml", F_OK) == 0) chosen = SITE_HOME;
    if (chosen) {
        snprintf(home, PATH_MAX, "%s", chosen);
        return false;
    }
    const char *state = setting("XDG_STATE_HOME"), *user = setting("HOME");
    if (!state && !user) errx(2, "cannot find the spooler; set BPSPOOL_HOME or HOME");
    snprintf(home, PATH_MAX, "%s%s/bpspool/%s", state ?: user, state ? "" : "/.local/state", host);
    return holds(home, "store.sqlite") || !find_agent(home, home, host);
}

/* The socket stays clear of 0, 1 and 2, which the caller may have closed. */
static int dial(const char *home) {
    int folder = open(home, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/spooler.sock", folder);
    int low = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), fd = -1;
    if (low >= 0 && connect(low, (struct sockaddr *)&address, sizeof address) == 0)
        fd = fcntl(low, F_DUPFD_CLOEXEC, 3);
    int failure = errno;
    close(low);
    close(folder);
    errno = failure;
    return fd;
}

/* Prefers the `bpspool` of this very install: PREFIX/bin, above PREFIX/lib/.../client. */
static void exec_bpspool_up(void) {
    char folder[PATH_MAX] = "", program[PATH_MAX + 16];
    char *const argv[] = {"bpspool", "up", "--quiet", NULL};
    if (readlink("/proc/self/exe", folder, sizeof folder - 1) < 0) folder[0] = '\0';
    for (char *slash; (slash = strrchr(folder, '/')) && slash != folder;) {
        *slash = '\0';
        snprintf(program, sizeof program, "%s/bin/bpspool", folder);
        execv(program, argv);
    }
    execvp(argv[0], argv);
    err(2, "cannot start a spooler; put bpspool on PATH");
}

static void start_private_spooler(void) {
    pid_t child = fork();
    if (child == 0) exec_bpspool_up();
    int status = 0;
    if (child < 0) err(2, "cannot start a spooler");
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {}
    if (status) exit(2);
}

int connect_to_spooler(bool repeated) {
    char home[PATH_MAX];
    bool private = find_home(home) && !(repeated && holds(home, "stopped")), hinted = false;
    const char *patience = setting("BPSPOOL_TIMEOUT");
    for (long waited = 0, pause = FIRST_PAUSE_MS;; waited += pause) {
        int fd = dial(home);
        if (fd >= 0) return fd;
        if (private) {
            start_private_spooler();
            private = false;
            continue;
        }
        bool never_ran = errno == ENOENT && !strcmp(home, SITE_HOME); /* It may be starting. */
        if (errno != ECONNREFUSED && errno != EAGAIN && errno != EINTR && !never_ran)
            err(2, "no spooler in %s; run `bpspool up`, or correct BPSPOOL_HOME", home);
        if (patience && waited >= 1000 * atof(patience))
            errx(2, "the spooler in %s is not running; start it with `bpspool up`", home);
        if (waited >= HINT_AFTER_MS && !hinted) {
            dprintf(2, "hint: waiting for the spooler in %s; `bpspool up` starts it\n", home);
            hinted = true;
        }
        pause = waited / 4 > LONGEST_PAUSE_MS ? LONGEST_PAUSE_MS : FIRST_PAUSE_MS + waited / 4;
        usleep(1000 * pause);
    }
}
