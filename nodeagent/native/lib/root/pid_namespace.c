#include "pid_namespace.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "handed.h"
#include "launcher.h"
#include "order.h"
#include "proxy.h"
#include "view_control.h"

/* Older headers lack these names, and clone3's last two fields. */
#ifndef SYS_clone3
#define SYS_clone3 435
#endif
enum { CHECKPOINT_RESTORE = 40 };
struct clone_arguments {
    uint64_t flags, pidfd, child_tid, parent_tid, exit_signal, stack, stack_size, tls;
    uint64_t set_tid, set_tid_size;
};

static bool is_inside;

uint64_t mount_namespace_inode(void) {
    struct stat status;
    return stat("/proc/self/ns/mnt", &status) == 0 ? status.st_ino : 0;
}

/* The connection stays open, so that the holder waits for this keeper's end. */
static bool enter(void) {
    int namespaces[NAMESPACE_KINDS];
    uint64_t copied = 0;
    fcntl(PID_NAMESPACE_FD, F_SETFD, FD_CLOEXEC);
    handed_receive(PID_NAMESPACE_FD, &copied, sizeof copied, namespaces, NAMESPACE_KINDS);
    if (namespaces[NAMESPACE_OF_MOUNTS] < 0 || copied != mount_namespace_inode())
        return false;
    view_use_proc(open("/proc", O_PATH | O_CLOEXEC));
    int users = namespaces[NAMESPACE_OF_USERS];
    if ((users >= 0 && setns(users, CLONE_NEWUSER) < 0) ||
        setns(namespaces[NAMESPACE_OF_PIDS], CLONE_NEWPID) < 0 ||
        setns(namespaces[NAMESPACE_OF_MOUNTS], CLONE_NEWNS) < 0)
        record_fail("enter", "the job's pid namespace");
    for (int kind = 0; kind < NAMESPACE_KINDS; kind++)
        close(namespaces[kind]);
    return true;
}

/* Drops every capability but the one that chooses a pid. Root's own jobs keep all. */
static bool keep_right_to_choose(bool permitted, bool effective) {
    struct __user_cap_data_struct sets[2] = {0};
    sets[1].permitted = permitted ? CAP_TO_MASK(CHECKPOINT_RESTORE) : 0;
    sets[1].effective = effective ? CAP_TO_MASK(CHECKPOINT_RESTORE) : 0;
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    return geteuid() == 0 || syscall(SYS_capset, &header, sets) == 0;
}

static void give_up_rights(void) {
    if (!keep_right_to_choose(false, false))
        record_fail("give up", "its capabilities");
}

bool pid_namespace_become_owner(void) {
    bool is_ordered = order_number("pid_namespace");
    is_inside = is_ordered && enter();
    prctl(PR_SET_KEEPCAPS, is_inside);
    launcher_become("owner");
    if (is_inside && !keep_right_to_choose(true, false))
        give_up_rights();
    if (is_inside || (!is_ordered && order_number("proxy")))
        proxy_leave(true);
    return is_inside || !is_ordered;
}

/* Without CLONE_VM the child has a stack of its own, so both may return from here. */
pid_t pid_namespace_fork(pid_t wanted) {
    struct clone_arguments arguments = {.flags = CLONE_VFORK, .exit_signal = SIGCHLD};
    arguments.set_tid = (uintptr_t)&wanted;
    arguments.set_tid_size = 1;
    pid_t pid = -1;
    if (is_inside && keep_right_to_choose(true, true))
        pid = syscall(SYS_clone3, &arguments, sizeof arguments);
    if (is_inside)
        give_up_rights();
    return pid >= 0 ? pid : syscall(SYS_clone, CLONE_VFORK | SIGCHLD, 0, 0, 0, 0);
}
