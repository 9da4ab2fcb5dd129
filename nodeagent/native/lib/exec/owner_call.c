#include "owner_call.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "packets.h"

static const struct timeval PATIENCE = {5, 0};

bool owner_call(const char *agent, int fd, struct owner_call *call) {
    static bool has_no_server;
    int server = has_no_server ? -1 : packets_connect(agent, "/owners.sock");
    if (server < 0) return has_no_server |= errno == ENOENT, false;
    setsockopt(server, SOL_SOCKET, SO_RCVTIMEO, &PATIENCE, sizeof PATIENCE);
    packets_send_descriptor(server, call, sizeof *call, fd);
    long length = TEMP_FAILURE_RETRY(syscall(SYS_read, server, call, sizeof *call));
    syscall(SYS_close, server);
    has_no_server = length < 0 && errno == EAGAIN;
    return length == sizeof *call;
}
