/* Has the kernel stop a program at connect, bind, listen, kill, a lock and a sendto with an address,
   and tell the keeper. This is seccomp_unotify(2). It needs Linux 5.19, before which a signal makes
   the call start again. */
#pragma once

#include <linux/seccomp.h>
#include <stdbool.h>
#include <stdint.h>

/* The kernel's struct seccomp_notif, which older headers lack. */
struct stopped_call {
    uint64_t id;
    uint32_t thread, flags;
    struct seccomp_data data;
};

/* Filters this process and all its descendants. Returns the descriptor that tells of calls, or -1. */
int socket_filter_install(void);

bool socket_filter_receive(int filter, struct stopped_call *call);

/* The call returns with this errno, or with 0. For a negative one the kernel makes it after all. */
void socket_filter_answer(int filter, uint64_t id, int error);
