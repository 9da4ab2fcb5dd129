#include "datagrams.h"

#include <errno.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "ask_connector.h"
#include "output.h"

enum { VERDICTS_KEPT = 16 };

/* Each holds until the clock's next second, since a sender may be in a tight loop. */
static struct verdict {
    int port, error;
    time_t second;
} verdicts[VERDICTS_KEPT];

static void explain(int port) {
    char line[256];
    int length = snprintf(line, sizeof line,
                          "bpspool: %.64s: UDP port %d of localhost is on another host of the job, "
                          "and only TCP is carried there; keep both programs with --stay\n",
                          program_invocation_short_name, port);
    if (write(STDERR_FILENO, line, length) < 0) return;
}

/* A low port is a service of the host's, such as its name server. */
static bool may_be_elsewhere(const struct address *to) {
    enum role role = hook_role();
    if (role == ROLE_ALONE) return false;
    enum holder holder = address_holder(to, IPPROTO_UDP);
    return !holder || (role == ROLE_NODE && holder == HOLDER_OTHER_USER && address_port(to) >= IPPORT_RESERVED);
}

int datagram_objection(int fd, const struct address *to) {
    if (to->any.sa_family == AF_UNIX || !address_is_loopback(to)) return 0;
    int port = address_port(to), former = errno;
    struct verdict *kept = &verdicts[port % VERDICTS_KEPT], fresh = {port, 0, time(NULL)};
    if (kept->port == port && kept->second == fresh.second) return kept->error;
    if (socket_option(fd, SO_PROTOCOL) != IPPROTO_UDP) return 0;
    if (may_be_elsewhere(to) && ask_about("find-receiver", to, -1) == 0) fresh.error = EHOSTUNREACH;
    if (fresh.error && !(kept->port == port && kept->error)) explain(port);
    *kept = fresh;
    errno = former;
    return fresh.error;
}

static bool is_refused(int fd, const struct sockaddr *to, socklen_t length) {
    struct address address;
    int error = active_hook && address_copy(&address, to, length) ? datagram_objection(fd, &address) : 0;
    if (error) errno = error;
    return error;
}

EXPORTED ssize_t sendto(int fd, const void *bytes, size_t size, int flags, __CONST_SOCKADDR_ARG to,
                        socklen_t length) {
    if (is_refused(fd, to.__sockaddr__, length)) return -1;
    output_flush(active_hook);
    return WRAPPED(sendto)(fd, bytes, size, flags, to, length);
}

EXPORTED ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
    if (message && is_refused(fd, message->msg_name, message->msg_namelen)) return -1;
    output_flush(active_hook);
    return WRAPPED(sendmsg)(fd, message, flags);
}
