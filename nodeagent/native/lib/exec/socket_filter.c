#include "socket_filter.h"

#include <errno.h>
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

static int install(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_flock, 4, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_connect, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_bind, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_listen, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, USER_NOTIF),
    };
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SPEC_ALLOW | NEW_LISTENER | WAIT_KILLABLE_RECV,
                        &(struct sock_fprog){sizeof steps / sizeof *steps, steps});
}

/* In a view, the right to gain rights has been given up already. */
int socket_filter_install(void) {
    int filter = install();
    return filter < 0 && errno == EACCES && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ? install() : filter;
}

bool socket_filter_receive(int filter, struct stopped_call *call) {
    *call = (struct stopped_call){0};
    return ioctl(filter, _IOWR('!', 0, struct stopped_call), call) == 0;
}

void socket_filter_answer(int filter, uint64_t id, int error) {
    struct response response = {id, 0, error < 0 ? 0 : -error, error < 0 ? CONTINUE : 0};
    ioctl(filter, _IOWR('!', 1, struct response), &response);
}
