/* The program's side: asks the master, then the nodes that the master names, and answers the hook. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "connector.h"

/* The program is held in its call meanwhile, even if its socket does not block. */
enum { OUTSIDE_MILLISECONDS = 3000 };

static int serve_program(const struct far_end *far, int family) {
    int socket = join_program(family);
    close(STDIN_FILENO);
    answer(socket < 0 ? NO_ANSWER : 0);
    close(STDOUT_FILENO);
    if (socket >= 0)
        carry(socket, far->from, far->to, true);
    close(socket);
    far_finish(far, false);
    return socket < 0;
}

/* The program must be the last holder of its socket again when it has the answer. */
static int decline(int outcome) {
    close(STDIN_FILENO);
    return answer(outcome);
}

static int search_nodes(const struct subject *subject, char *hosts, int failure) {
    const struct address *address = &subject->address;
    const char *claimant = strsep(&hosts, "\n");
    struct far_end far;
    if (far_first_success(claimant, "far-connect", subject, &far))
        return serve_program(&far, address->any.sa_family);
    if (role == ROLE_NODE && address->any.sa_family != AF_UNIX && address_is_loopback(address) &&
        network_listener(agent, attempt, address, IPPROTO_TCP) >= LISTENER_UNNOTED)
        return decline(CONNECT_HERE);
    if (hosts && far_first_success(hosts, "far-connect", subject, &far))
        return serve_program(&far, address->any.sa_family);
    return decline(failure);
}

/* A socket on which nothing was tried, or whose try has failed, polls as hung up. */
static bool is_connecting(int socket) {
    struct pollfd ready = {socket, POLLOUT, 0};
    return poll(&ready, 1, 0) >= 0 && !(ready.revents & POLLHUP);
}

int near_connect(const struct subject *subject) {
    const struct address *address = &subject->address;
    if (role == ROLE_MASTER)
        return search_nodes(subject, hosts_to_search(address), NO_ANSWER);
    bool is_racing = address->any.sa_family != AF_UNIX && is_connecting(STDIN_FILENO);
    struct far_end far = far_start(MASTER, "far-connect", subject->hex, subject->directory);
    int outcome = is_racing ? far_outcome(&far, OUTSIDE_MILLISECONDS, STDIN_FILENO)
                            : far_outcome(&far, ANSWER_MILLISECONDS, -1);
    if (outcome == 0)
        return serve_program(&far, address->any.sa_family);
    char *hosts = outcome > 0 ? far_rest(&far) : NULL;
    far_finish(&far, true);
    return hosts ? search_nodes(subject, hosts, outcome) : decline(outcome);
}

static int ask_master(const char *verb, const char *first, const char *second) {
    struct far_end far = far_start(MASTER, verb, first, second);
    int outcome = far_outcome(&far, 2 * ANSWER_MILLISECONDS, -1);
    far_finish(&far, true);
    return answer(outcome);
}

int near_check_port(const struct subject *subject, const char *verb) {
    bool claims = !strcmp(verb, "claim");
    if (role == ROLE_MASTER)
        return answer(hosts_check_port(subject, network_mark(), claims));
    char path[PATH_MAX], asker[MARK_SIZE + HOST_NAME_SIZE] = "";
    char *node = stpcpy(stpcpy(asker, network_mark()), " ");
    snprintf(path, sizeof path, "%s/network/node", agent);
    if (readlink(path, node, HOST_NAME_SIZE - 1) < 0)
        return 1;
    return ask_master(claims ? "far-claim" : "far-look", subject->hex, asker);
}

int near_find_receiver(const struct subject *subject) {
    if (role == ROLE_MASTER)
        return far_find_receiver(subject, network_mark());
    return ask_master("far-find-receiver", subject->hex, network_mark());
}

/* getent prints "ADDRESS STREAM" for each address, and the canonical name after the first. */
int near_resolve(const char *name) {
    static struct resolved_name found;
    struct far_end far = far_start(MASTER, "far-resolve", name, NULL);
    char *text = far_rest(&far), address[INET6_ADDRSTRLEN], kind[8];
    far_finish(&far, true);
    size_t count = 0, room = sizeof found.addresses / sizeof *found.addresses;
    for (char *line; count < room && (line = strsep(&text, "\n")) && text;)
        if (sscanf(line, "%45s %7s %255s", address, kind, found.canonical) >= 2 && !strcmp(kind, "STREAM"))
            strcpy(found.addresses[count++], address);
    return !count || write(STDOUT_FILENO, &found, sizeof found) < 0;
}
