/* The server's side. The master reaches whatever the script could, and a node only the job's own. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "connector.h"

static int connect_to(int fd, const struct address *address, const char *directory) {
    char first = address->any.sa_family == AF_UNIX ? *address->local.sun_path : 0;
    if (fd < 0 || (first && first != '/' && chdir(directory) < 0))
        return errno;
    return connect(fd, &address->any, address->length) < 0 ? errno : 0;
}

static bool job_listens_at(const struct address *address, int protocol) {
    return network_listener(agent, attempt, address, protocol) >= LISTENER_UNNOTED;
}

static bool owner_is_peer(int fd) {
    struct ucred peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
           peer.uid == geteuid();
}

/* One of the master's own addresses stands for loopback here. The port is looked at again after
   the connection, since it may have changed hands meanwhile. */
static bool connect_to_job(int fd, const struct subject *subject) {
    if (subject->address.any.sa_family == AF_UNIX)
        return !connect_to(fd, &subject->address, subject->directory) && owner_is_peer(fd);
    struct address near = address_on_loopback(&subject->address);
    return job_listens_at(&near, IPPROTO_TCP) && !connect_to(fd, &near, "") &&
           network_listener(agent, attempt, &near, IPPROTO_TCP) != LISTENER_FOREIGN;
}

static bool may_have_moved(const struct address *address, int error) {
    if (address->any.sa_family == AF_UNIX)
        return error == ECONNREFUSED || error == ENOENT;
    return address_is_this_hosts(address);
}

/* After a failure on the master comes the list of the nodes to search, if that makes sense. */
int far_connect(const struct subject *subject) {
    int fd = socket(subject->address.any.sa_family, SOCK_STREAM, 0);
    int outcome = role == ROLE_MASTER            ? connect_to(fd, &subject->address, subject->directory)
                  : connect_to_job(fd, subject) ? 0
                                                : NO_ANSWER;
    if (answer(outcome) || chdir("/") < 0)
        return 1;
    if (!outcome)
        carry(fd, STDIN_FILENO, STDOUT_FILENO, false);
    else if (role == ROLE_MASTER && may_have_moved(&subject->address, outcome))
        fputs(hosts_to_search(&subject->address), stdout);
    return 0;
}

int far_probe(const struct subject *subject, int protocol, const char *askers_mark) {
    bool found = !shares_network(askers_mark) && job_listens_at(&subject->address, protocol);
    return answer(found ? 0 : NO_ANSWER);
}

int far_find_receiver(const struct subject *subject, const char *askers_mark) {
    const char *nodes = strchr(hosts_to_search(&subject->address), '\n');
    bool found = (!shares_network(askers_mark) && address_holder(&subject->address, IPPROTO_UDP)) ||
                 far_any_success(nodes, "far-udp", subject);
    return answer(found ? 0 : NO_ANSWER);
}
