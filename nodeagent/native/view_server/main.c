/* The server's loop, and its decoder.

       view_server ROOT [system=TREE | packages=PATTERN | prefix=PATTERN | memory=PATTERN |
                         nfs=TREE]... [FIXED_PATH...]

   ROOT is the first fixed node. It and each fixed path start with a slash. A fixed path comes after
   its parent. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "server.h"

enum { RINGS_FD = 3, PIPE_BYTES = 1 << 20 };
enum { PAUSE_MILLISECONDS = 5, IDLE_MILLISECONDS = 300 };

/* What a request must come with. */
enum {
    NODE = 1 << 0,
    OPEN_NODE = 1 << 1 | NODE,
    HANDLE = 1 << 2,
    STRING = 1 << 3,
    NAME = 1 << 4 | STRING | OPEN_NODE, /* Of an entry in the node. */
    CHANGES = 1 << 5,
};

static int on_sync(struct call *call) {
    if (call->request.flags)
        unwatched_send_changes();
    return 0;
}

static const struct {
    handler *handle;
    int needs;
} ROWS[REQUEST_TYPES] = {
    [REQUEST_SYNC] = {on_sync, 0},
    [REQUEST_FORGET] = {on_forget, NODE},
    [REQUEST_LOOKUP] = {on_lookup, NAME},
    [REQUEST_DESCRIBE] = {on_describe, OPEN_NODE},
    [REQUEST_LIST] = {on_list, OPEN_NODE},
    [REQUEST_READLINK] = {on_readlink, OPEN_NODE},
    [REQUEST_ACCESS] = {on_access, OPEN_NODE},
    [REQUEST_STATFS] = {on_statfs, OPEN_NODE},
    [REQUEST_CHANGE] = {on_change, OPEN_NODE | CHANGES},
    [REQUEST_MKNOD] = {on_mknod, NAME | CHANGES},
    [REQUEST_MKDIR] = {on_mkdir, NAME | CHANGES},
    [REQUEST_SYMLINK] = {on_symlink, NAME | CHANGES},
    [REQUEST_LINK] = {on_link, NAME | CHANGES},
    [REQUEST_UNLINK] = {on_unlink, NAME | CHANGES},
    [REQUEST_RMDIR] = {on_unlink, NAME | CHANGES},
    [REQUEST_RENAME] = {on_rename, NAME | CHANGES},
    [REQUEST_GET_XATTR] = {on_get_xattr, OPEN_NODE | STRING},
    [REQUEST_LIST_XATTRS] = {on_get_xattr, OPEN_NODE},
    [REQUEST_SET_XATTR] = {on_set_xattr, OPEN_NODE | STRING | CHANGES},
    [REQUEST_REMOVE_XATTR] = {on_set_xattr, OPEN_NODE | STRING | CHANGES},
    [REQUEST_OPEN] = {on_open, OPEN_NODE | CHANGES},
    [REQUEST_CREATE] = {on_create, OPEN_NODE | STRING | CHANGES},
    [REQUEST_CLOSE] = {on_close, HANDLE | CHANGES},
    [REQUEST_READ] = {on_read, HANDLE},
    [REQUEST_WRITE] = {on_write, HANDLE | CHANGES},
    [REQUEST_MERGE] = {on_merge, HANDLE | CHANGES},
    [REQUEST_FSYNC] = {on_fsync, OPEN_NODE},
    [REQUEST_ALLOCATE] = {on_allocate, HANDLE | CHANGES},
    [REQUEST_SEEK] = {on_seek, HANDLE},
    [REQUEST_COPY] = {on_copy, HANDLE | CHANGES},
    [REQUEST_DIGEST] = {on_digest, HANDLE},
    [REQUEST_LOCK] = {on_lock, HANDLE},
    [REQUEST_TEST_LOCK] = {on_test_lock, HANDLE},
    [REQUEST_DROP_LOCKS] = {on_drop_locks, NODE},
    [REQUEST_CANCEL] = {on_cancel, 0},
    [REQUEST_PROBE_PIPE] = {on_probe_pipe, OPEN_NODE},
    [REQUEST_LOCATE] = {on_locate, HANDLE},
};

static struct buffer input, answer;

void close_scoped(const int *fd) {
    int error = errno;
    if (*fd >= 0)
        close(*fd);
    errno = error;
}

struct fd_path fd_path(int fd) {
    struct fd_path path;
    sprintf(path.text, "%d", fd);
    return path;
}

int error_of(long result) { return result < 0 ? errno : 0; }

static int carry_out(struct call *call) {
    if (call->request.type >= REQUEST_TYPES)
        return ENOSYS;
    int needs = ROWS[call->request.type].needs;
    if (needs & STRING) {
        const char *end = memchr(call->data, 0, call->length);
        if (!end || ((needs & NAME) == NAME && !is_plain_name(call->data)))
            return EINVAL;
        call->name = call->data;
        call->length -= end + 1 - call->data;
        call->data = end + 1;
    }
    if (needs & NODE && !(call->node = node_asked_for(call->request.node)))
        return ESTALE;
    if (needs & HANDLE && !(call->handle = handle_numbered(call->request.handle)))
        return ESTALE;
    if (needs & CHANGES) /* Or what others have done would pass for this request's doing. */
        watches_drain(NULL);
    bool opens = (needs & OPEN_NODE) == OPEN_NODE;
    SCOPED int fd = call->fd = opens ? node_open(call->node) : -1;
    return opens && fd < 0 ? errno : ROWS[call->request.type].handle(call);
}

/* Takes the requests that are whole. */
static void take_requests(void) {
    for (struct call call; buffer_length(&input) >= sizeof call.request;) {
        call = (struct call){.answer = &answer};
        memcpy(&call.request, input.bytes + input.start, sizeof call.request);
        size_t length = call.request.length;
        if (length < sizeof call.request || length > VIEW_REQUEST_MAX) {
            transport_flush();
            errx(1, "a request of %zu bytes makes no sense; do both hosts run one release?",
                 length);
        }
        if (length > buffer_length(&input))
            return;
        call.data = input.bytes + input.start + sizeof call.request;
        call.length = length - sizeof call.request;
        answer.end = 0;
        call.reply.error = carry_out(&call);
        if (call.reply.error != REPLY_LATER)
            send_reply(call.request.id, call.reply, answer.bytes, answer.end);
        input.start += length;
    }
}

static void rest(void) {
    nodes_close_recent();
    answer.end = 0;
    buffer_release(&answer);
    buffer_release(&input);
    transport_rest();
}

static void serve(void) {
    bool has_expiring = false;
    int until_poll = -1;
    /* A busy writer on the master would wake this loop at each write, were it not for the pause. */
    for (bool pauses = false, rested = true;;) {
        enum { BACKGROUND = TRANSPORT_POLLS, MOUNTS, WATCHES, POLLS };
        struct pollfd polls[POLLS] = {
            [BACKGROUND] = {background_fd(), POLLIN, 0},
            [MOUNTS] = {watches_mounts_fd(), POLLPRI, 0},
            [WATCHES] = {pauses ? -1 : watches_fd(), POLLIN, 0},
        };
        bool may_sleep = transport_prepare(polls);
        bool soon = locks_interrupt_cancelled() || pauses;
        int longest = rested && !has_expiring ? -1 : IDLE_MILLISECONDS;
        longest = (unsigned)until_poll < (unsigned)longest ? until_poll : longest;
        int ready = poll(polls, POLLS, !may_sleep ? 0 : soon ? PAUSE_MILLISECONDS : longest);
        if (!transport_receive(polls, &input))
            return;
        /* A request in the rings may be newer than that poll. */
        if (polls[MOUNTS].revents || (buffer_length(&input) && poll(&polls[MOUNTS], 1, 0) > 0))
            watches_drop_all();
        watches_drain(NULL);
        if (polls[BACKGROUND].revents)
            background_collect();
        watches_expire();
        take_requests();
        has_expiring = watches_expire() | pipes_expire();
        until_poll = unwatched_poll();
        transport_flush();
        pauses = polls[WATCHES].revents;
        nodes_expire();
        if ((rested = !ready && !soon && may_sleep))
            rest();
    }
}

int main(int argc, char **argv) {
    if (argc < 2)
        errx(2, "only a view starts this program");
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files); /* It holds all that the job has open on one node. */
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    signal(SIGXFSZ, SIG_IGN);
    fcntl(STDIN_FILENO, F_SETPIPE_SZ, PIPE_BYTES);
    fcntl(STDOUT_FILENO, F_SETPIPE_SZ, PIPE_BYTES);
    transport_begin(RINGS_FD);
    if (chdir("/proc/self/fd") < 0) /* For fd_path(), where it spares three steps each time. */
        err(1, "cannot enter /proc/self/fd");
    watches_begin();
    nodes_add_fixed(argv[1], "/");
    for (char **argument = argv + 2; *argument; argument++) {
        if (**argument == '/')
            nodes_add_fixed(argv[1], *argument);
        else if (!software_add_rule(*argument))
            errx(2, "%s is neither a path nor a rule", *argument);
    }
    serve();
    _exit(0);
}
