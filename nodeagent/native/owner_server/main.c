/* Answers the calls of lib/exec/owner_call.h, with the rights of an agent that is not root.

   Descriptor 4 is the listening socket. The agent starts this when somebody calls
   (process/owner_server.py), and it ends with the agent, or once nobody has for a minute. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "handed.h"
#include "owner_call.h"

enum { LISTENER_FD = 4, IDLE_MILLISECONDS = 60000, CALLERS_MAX = 256 };

/* The caller has just had the file's attributes, so no file server is asked again. */
static void answer(int caller) {
    struct owner_call call;
    struct statx status;
    int fd;
    if (handed_receive_now(caller, &call, sizeof call, &fd, 1) == sizeof call) {
        bool has_failed = (call.changes && fchownat(fd, "", call.uid, call.gid, AT_EMPTY_PATH) < 0) ||
                          statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_UID | STATX_GID, &status) < 0;
        call = has_failed ? (struct owner_call){.error = errno}
                          : (struct owner_call){status.stx_uid, status.stx_gid, 0, 0};
    }
    close(fd); /* First, or a file that the caller goes on to remove would still be open. */
    send(caller, &call, fd < 0 ? 0 : sizeof call, MSG_NOSIGNAL);
    close(caller);
}

static int accept_own_user(void) {
    struct ucred peer;
    int caller = accept(LISTENER_FD, NULL, NULL);
    if (getsockopt(caller, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 && peer.uid == geteuid())
        return caller;
    close(caller);
    return -1;
}

int main(void) {
    struct pollfd all[1 + CALLERS_MAX] = {{LISTENER_FD, POLLIN, 0}};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (nfds_t count = 1; poll(all, count, count > 1 ? -1 : IDLE_MILLISECONDS) > 0;) {
        for (nfds_t i = count; --i;) {
            if (all[i].revents) {
                answer(all[i].fd);
                all[i] = all[--count];
            }
        }
        int caller = all->revents ? accept_own_user() : -1;
        if (caller >= 0)
            all[count++] = (struct pollfd){caller, POLLIN, 0};
        all->events = count <= CALLERS_MAX ? POLLIN : 0;
    }
    return 0;
}
