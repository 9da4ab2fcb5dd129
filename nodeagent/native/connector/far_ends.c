/* Starts connectors on the job's other hosts, and hears their answers. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "connector.h"

enum { HOSTS_AT_ONCE = 64 };

struct far_end far_start(const char *host, const char *verb, const char *first, const char *second) {
    int there[2], back[2];
    pid_t ghost = pipe2(there, O_CLOEXEC) < 0 || pipe2(back, O_CLOEXEC) < 0 ? -1 : fork();
    if (ghost < 0)
        exit(1);
    if (ghost == 0) {
        dup2(there[0], STDIN_FILENO);
        dup2(back[1], STDOUT_FILENO);
        execlp("ghost", "ghost", "--on", host, "--service", "--", CONNECTOR, verb, first, second, NULL);
        _exit(127);
    }
    close(there[0]);
    close(back[1]);
    return (struct far_end){ghost, back[0], there[1]};
}

void far_finish(const struct far_end *far, bool at_once) {
    close(far->from);
    close(far->to);
    if (at_once)
        kill(far->ghost, SIGKILL);
    waitpid(far->ghost, NULL, 0);
}

static int read_outcome(const struct far_end *far) {
    int outcome;
    return read(far->from, &outcome, sizeof outcome) == sizeof outcome ? outcome : NO_ANSWER;
}

int far_outcome(const struct far_end *far, int milliseconds, int rival) {
    struct pollfd ready[] = {{far->from, POLLIN, 0}, {rival, POLLOUT, 0}};
    while (poll(ready, 2, milliseconds) > 0) {
        if (ready[1].revents == POLLOUT)
            return CONNECT_HERE;
        if (ready[0].revents)
            return read_outcome(far);
        ready[1].fd = -1;
    }
    return NO_ANSWER;
}

char *far_rest(const struct far_end *far) {
    char *text = NULL;
    size_t used = 0;
    for (ssize_t length = 1; length > 0; used += length > 0 ? length : 0) {
        if (!(text = realloc(text, used + 4096 + 1)))
            exit(1);
        bool is_ready = poll(&(struct pollfd){far->from, POLLIN, 0}, 1, ANSWER_MILLISECONDS) > 0;
        length = is_ready ? read(far->from, text + used, 4096) : 0;
    }
    text[used] = 0;
    return text;
}

static bool await_success(struct far_end *ends, size_t count, struct far_end *winner) {
    struct pollfd ready[HOSTS_AT_ONCE];
    for (size_t i = 0; i < count; i++)
        ready[i] = (struct pollfd){ends[i].from, POLLIN, 0};
    size_t found = count, waiting = count;
    while (found == count && waiting && poll(ready, count, ANSWER_MILLISECONDS) > 0) {
        for (size_t i = 0; i < count && found == count; i++) {
            if (!ready[i].revents)
                continue;
            found = read_outcome(&ends[i]) == 0 ? i : count;
            ready[i].fd = -1;
            waiting--;
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (i == found)
            *winner = ends[i];
        else
            far_finish(&ends[i], true);
    }
    return found < count;
}

bool far_first_success(const char *hosts, const char *verb, const struct subject *subject,
                       struct far_end *winner) {
    while (*(hosts += strspn(hosts, "\n"))) {
        struct far_end ends[HOSTS_AT_ONCE];
        size_t count = 0;
        for (; count < HOSTS_AT_ONCE && *hosts; hosts += strspn(hosts, "\n")) {
            char *host = strndup(hosts, strcspn(hosts, "\n"));
            if (!host)
                exit(1);
            ends[count++] = far_start(host, verb, subject->hex, subject->directory);
            hosts += strlen(host);
            free(host);
        }
        if (await_success(ends, count, winner))
            return true;
    }
    return false;
}

bool far_any_success(const char *hosts, const char *verb, const struct subject *subject) {
    struct far_end winner;
    bool found = far_first_success(hosts, verb, subject, &winner);
    if (found)
        far_finish(&winner, true);
    return found;
}
