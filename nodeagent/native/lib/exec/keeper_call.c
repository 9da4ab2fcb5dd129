/* Raw calls, because libc's are cancellation points, and the hook wraps some of them. */
#include "keeper_call.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "executable.h"
#include "packets.h"
#include "socket_filter.h"

enum { THREAD_BITS = 22, KIND = SOCK_SEQPACKET | SOCK_CLOEXEC };

/* Only a keeper that has run out of descriptors never comes. */
static const struct timeval PATIENCE = {30, 0};

/* The folder's own name may be too long for an address. Returns a descriptor of it. */
static int address_of(struct sockaddr_un *address, const struct hook_environment *hook, unsigned number) {
    int folder = (int)syscall(SYS_openat, AT_FDCWD, hook->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (folder < 0) return -1;
    char *end = stpcpy(descriptor_path(address->sun_path, folder), "/call-");
    do *end++ = "0123456789abcdef"[number % 16];
    while (number /= 16);
    return folder;
}

int keeper_call_accept(const struct hook_environment *hook, int number) {
    struct sockaddr_un address;
    int folder = address_of(&address, hook, (unsigned)number);
    int connection = folder < 0 ? -1 : socket(AF_UNIX, KIND | SOCK_NONBLOCK, 0);
    if (connection >= 0 && syscall(SYS_connect, connection, &address, sizeof address) < 0) {
        close(connection);
        connection = -1;
    }
    close(folder);
    return connection;
}

/* A signal handler may call while its thread is in a call, so the thread's id is not enough. */
static int meet_keeper(const struct hook_environment *hook) {
    static unsigned count;
    struct sockaddr_un address;
    unsigned number = (unsigned)syscall(SYS_gettid) | __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED) << THREAD_BITS;
    int folder = hook && hook->keeper ? address_of(&address, hook, number) : -1;
    if (folder < 0) return -1;
    int listener = (int)syscall(SYS_socket, AF_UNIX, KIND, 0), connection = -1;
    syscall(SYS_unlinkat, AT_FDCWD, address.sun_path, 0);
    if (syscall(SYS_bind, listener, &address, sizeof address) == 0 &&
        syscall(SYS_fchmodat, AT_FDCWD, address.sun_path, 0600) == 0 && syscall(SYS_listen, listener, 1) == 0 &&
        setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &PATIENCE, sizeof PATIENCE) == 0 &&
        sigqueue(hook->keeper, KEEPER_CALL_SIGNAL, (union sigval){.sival_int = (int)number}) == 0)
        connection = (int)TEMP_FAILURE_RETRY(syscall(SYS_accept4, listener, NULL, NULL, SOCK_CLOEXEC));
    syscall(SYS_unlinkat, AT_FDCWD, address.sun_path, 0);
    syscall(SYS_close, listener);
    syscall(SYS_close, folder);
    return connection;
}

static bool send_bytes(int connection, const char *bytes, size_t left) {
    for (long length; left; bytes += length, left -= length) {
        length = left < KEEPER_PACKET_MAX ? left : KEEPER_PACKET_MAX;
        if (TEMP_FAILURE_RETRY(syscall(SYS_sendto, connection, bytes, length, MSG_NOSIGNAL, NULL, 0)) < 0) return false;
    }
    return true;
}

/* A signal ends the wait for a lock as it would in the kernel, but the lock may just have been taken.
 * So the caller only says that it gives up, and the answer tells. */
int keeper_call_with_bytes(const struct hook_environment *hook, struct keeper_call *call,
                           const struct iovec *parts, int count) {
    int connection = meet_keeper(hook);
    if (connection < 0) return ENOLCK;
    long length = send_bytes(connection, (char *)call, sizeof *call);
    for (int i = 0; length && i < count; i++) length = send_bytes(connection, parts[i].iov_base, parts[i].iov_len);
    while (length > 0 && (length = syscall(SYS_read, connection, call, sizeof *call)) < 0 && errno == EINTR) {
        syscall(SYS_shutdown, connection, SHUT_WR);
        length = 1;
    }
    syscall(SYS_close, connection);
    return length == sizeof *call ? call->error : ENOLCK;
}

int keeper_call(const struct hook_environment *hook, struct keeper_call *call) {
    return keeper_call_with_bytes(hook, call, NULL, 0);
}

/* With nobody at a filter's other end its calls would fail, so the keeper is met first. */
void keeper_filter_sockets(const struct hook_environment *hook) {
    int connection = meet_keeper(hook), filter = connection < 0 ? -1 : socket_filter_install();
    if (filter >= 0) {
        struct keeper_call call = {.kind = CALL_FILTER};
        packets_send_descriptor(connection, &call, sizeof call, filter);
        syscall(SYS_close, filter);
    }
    if (connection >= 0) syscall(SYS_close, connection);
}
