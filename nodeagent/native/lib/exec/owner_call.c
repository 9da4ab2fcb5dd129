#include "owner_call.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "packets.h"

bool owner_call(const char *agent, int fd, struct owner_call *call) {
    static bool has_no_server;
    int server = has_no_server ? -1 : packets_connect(agent, "/owners.sock");
    if (server < 0) return has_no_server |= errno == ENOENT, false;
    packets_send_descriptor(server, call, sizeof *call, fd);
    long length = TEMP_FAILURE_RETRY(syscall(SYS_read, server, call, sizeof *call));
    syscall(SYS_close, server);
    return length == sizeof *call;
}
