#include "socket_filter.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel's numbers and struct seccomp_notif_resp, for older headers. */
enum { SPEC_ALLOW = 4, NEW_LISTENER = 8, WAIT_KILLABLE_RECV = 32 };
enum { USER_NOTIF = 0x7fc00000, CONTINUE = 1 };

struct response {
    uint64_t id;
    int64_t value;
    int32_t error;
    uint32_t flags;
};

#define LOAD(offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)
#define IF_IS(value, then, otherwise) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, then, otherwise)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define STOP BPF_STMT(BPF_RET | BPF_K, USER_NOTIF)
#define STOP_IF(value) IF_IS(value, 0, 1), STOP
#define LOAD_INT(index)                                                                            \
    LOAD(offsetof(struct seccomp_data, args[index]) + 4 * (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__))

static int install(unsigned flags) {
    struct sock_filter steps[] = {
        LOAD(offsetof(struct seccomp_data, nr)),
        STOP_IF(SYS_flock), STOP_IF(SYS_connect), STOP_IF(SYS_bind), STOP_IF(SYS_listen), STOP_IF(SYS_kill),
        IF_IS(SYS_sendto, 0, 4),
        LOAD_INT(5), IF_IS(0, 0, 1), ALLOW, STOP,
        IF_IS(SYS_fcntl, 1, 0), ALLOW,
        LOAD_INT(1),
        STOP_IF(F_GETLK), STOP_IF(F_SETLK), STOP_IF(F_SETLKW),
        STOP_IF(F_OFD_GETLK), STOP_IF(F_OFD_SETLK), STOP_IF(F_OFD_SETLKW),
        ALLOW,
    };
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SPEC_ALLOW | NEW_LISTENER | flags,
                        &(struct sock_fprog){sizeof steps / sizeof *steps, steps});
}

static int install_best(void) {
    int filter = install(WAIT_KILLABLE_RECV);
    if (filter >= 0 || errno != EINVAL) return filter;
    return syscall(SYS_pidfd_getfd, -1, 0, 0) < 0 && errno == EBADF ? install(0) : -1;
}

/* In a view, the right to gain rights has been given up already. */
int socket_filter_install(void) {
    int filter = install_best();
    return filter < 0 && errno == EACCES && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ? install_best() : filter;
}

bool socket_filter_receive(int filter, struct stopped_call *call) {
    *call = (struct stopped_call){0};
    return ioctl(filter, _IOWR('!', 0, struct stopped_call), call) == 0;
}

bool socket_filter_answer(int filter, uint64_t id, int error) {
    struct response response = {id, 0, error < 0 ? 0 : -error, error < 0 ? CONTINUE : 0};
    return ioctl(filter, _IOWR('!', 1, struct response), &response) == 0;
}
