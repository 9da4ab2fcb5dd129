/* Tells a client whether a named pipe that its programs use is also in use on another host.

   A client asks again for as long as they use it. Meanwhile its server holds a claim, which all
   views' servers on this host can see: the name of an abstract socket. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "server.h"

static const double CLAIM_SECONDS = 1;

static struct claim {
    struct claim *next;
    uint64_t device, inode;
    int socket;
    double until;
} *claims;

/* Returns false if another server has it. */
static bool claim(const struct file_key *key) {
    struct claim *own = claims;
    while (own && (own->device != key->device || own->inode != key->inode))
        own = own->next;
    if (!own) {
        struct sockaddr_un name = {.sun_family = AF_UNIX};
        sprintf(name.sun_path + 1, "bpspool-pipe-%u-%llx-%llx", geteuid(), (unsigned long long)key->device,
                (unsigned long long)key->inode);
        int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (bind(fd, (struct sockaddr *)&name, sizeof name) < 0) {
            bool is_taken = errno == EADDRINUSE;
            close_scoped(&fd);
            return !is_taken;
        }
        own = claims = duplicate(&(struct claim){claims, key->device, key->inode, fd, 0}, sizeof *own);
    }
    own->until = seconds_now() + CLAIM_SECONDS;
    return true;
}

bool pipes_expire(void) {
    for (struct claim **at = &claims, *each; (each = *at);) {
        if (seconds_now() < each->until) {
            at = &each->next;
            continue;
        }
        *at = each->next;
        close(each->socket);
        free(each);
    }
    return claims;
}

/* Opening the pipe lets a process go on that waits at its other end. The client fails its own
   program if there is one, so the job fails either way, and does not hang. */
int on_probe_pipe(struct call *call) {
    static int last_reader = -1;
    struct fd_path path = fd_path(call->fd);
    int scratch[2];
    if (!S_ISFIFO(call->node->key.type))
        return EINVAL;
    add_path(call->answer, call->fd);
    if (!claim(&call->node->key))
        call->reply.flags |= REPLY_COLLISION;
    close_scoped(&last_reader);
    last_reader = -1;
    SCOPED int writer = open(path.text, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    if ((call->reply.value = writer >= 0) || pipe2(scratch, O_CLOEXEC) < 0)
        return 0;
    int reader = open(path.text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t length = tee(reader, scratch[1], 1, SPLICE_F_NONBLOCK);
    call->reply.value = length > 0 || (length < 0 && errno == EAGAIN);
    close(scratch[0]);
    close(scratch[1]);
    /* A shell that died of SIGPIPE would take the message about its program with it. */
    if (call->reply.value)
        last_reader = reader;
    else
        close_scoped(&reader);
    return 0;
}
