/* Has the kernel stop a program at connect, bind, listen, kill, a lock and a sendto with an address,
   and tell the keeper. This is seccomp_unotify(2). It needs Linux 5.6. Before 5.19 a signal makes
   the call start again, even if the keeper is at work on it. */
#pragma once

#include <linux/seccomp.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>

#ifndef SYS_pidfd_getfd
#define SYS_pidfd_getfd 438
#endif

/* The kernel's struct seccomp_notif, which older headers lack. */
struct stopped_call {
    uint64_t id;
    uint32_t thread, flags;
    struct seccomp_data data;
};

/* Filters this process and all its descendants. Returns the descriptor that tells of calls, or -1. */
int socket_filter_install(void);

bool socket_filter_receive(int filter, struct stopped_call *call);

/* The call returns with this errno, or with 0. For a negative one the kernel makes it after all.
   False if it no longer waits. */
bool socket_filter_answer(int filter, uint64_t id, int error);
