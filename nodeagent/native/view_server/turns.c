/* Lets one host at a time use a file that is really shared memory, such as SQLite's NAME-shm.

   Those who use such a file keep a lock on a byte of it. So at its programs' first lock a host
   takes its turn: a lock on the whole file, which shuts out every other node and the master's own
   programs. Until the host has closed the file, its programs' locks lie on a stand-in. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "server.h"

int turn_take(struct call *call) {
    struct node *node = call->handle->node;
    struct fd_path path = fd_path(call->handle->fd);
    if (!(node->traits & TRAIT_SHARED_MEMORY) || !S_ISREG(node->key.type) || node->turn)
        return 0;
    struct flock whole = {.l_type = F_WRLCK};
    struct turn turn = {open(path.text, O_RDWR | O_CLOEXEC), memfd_create("locks", MFD_CLOEXEC)};
    if (turn.file < 0) {
        turn.file = open(path.text, O_RDONLY | O_CLOEXEC);
        whole.l_type = F_RDLCK;
    }
    if (turn.stand_in >= 0 && fcntl(turn.file, F_OFD_SETLK, &whole) == 0) {
        node->turn = duplicate(&turn, sizeof turn);
        call->reply.flags |= REPLY_TURN_BEGINS;
        watches_drain(NULL);
        unwatched_send_changes();
        return 0;
    }
    int error = errno == EAGAIN ? EBUSY : ENOLCK;
    close_scoped(&turn.file);
    close_scoped(&turn.stand_in);
    add_path(call->answer, call->handle->fd);
    return error;
}

void turn_end_if_unused(struct node *node) {
    if (!node->turn || node->handles)
        return;
    close(node->turn->file);
    close(node->turn->stand_in);
    free(node->turn);
    node->turn = NULL;
}
