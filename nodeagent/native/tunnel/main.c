/* A tunnel: carries one busy data connection over the network, as the job's owner.

   It shakes hands with the far tunnel, tells its agent "ready", and gets the socket of the ghost
   or the keeper in return. Anything else that it tells its agent is why it failed. An order with no
   key is for the master's place between two nodes. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "handed.h"
#include "launcher.h"
#include "libssl.h"
#include "order.h"
#include "tls.h"
#include "tunnel.h"

enum { PROBE_SECONDS = 5, SILENCE_MILLISECONDS = 30000 };
static const char READY[] = "ready";

void tunnel_fail(const char *act, const char *cause) {
    dprintf(AGENT_FD, "%s: %s", act, cause);
    _exit(1);
}

/* The agents' link finds a cut cable. This is for a firewall that forgets only this connection. */
static void tune(int fd) {
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){PROBE_SECONDS}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){PROBE_SECONDS}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){SILENCE_MILLISECONDS}, sizeof(int));
}

static int await_local_end(void) {
    int local;
    if (write(AGENT_FD, READY, strlen(READY)) < 0 ||
        handed_receive(AGENT_FD, &(char){0}, 1, &local, 1) <= 0 || local < 0)
        _exit(0);
    return local;
}

int main(void) {
    launcher_begin();
    size_t length;
    const char *key = value_bytes(order_field("key"), &length);
    if (key) /* The agent's library may lie where the owner cannot read. */
        libssl_load(order_text("library"));
    launcher_become("owner");
    close(record_fd);
    launcher_reset_signals();
    signal(SIGPIPE, SIG_IGN);
    tune(NETWORK_FD);
    if (key) {
        tls_shake_hands(order_number("is_client"), key, length);
        carry(await_local_end());
    } else {
        tune(SECOND_NETWORK_FD);
        splice_connections();
    }
    _exit(0);
}
