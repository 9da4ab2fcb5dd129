#include "launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "order.h"
#include "record.h"
#include "tree.h"
#include "view.h"

static void enter_cgroups(void) {
    for (struct field file = {0}; order_next("cgroup", &file);) {
        int fd = open(file.value, O_WRONLY | O_CLOEXEC);
        if (fd < 0 || write(fd, "0", 1) < 0)
            record_fail("enter", file.value);
        close(fd);
    }
}

void launcher_confine(void) {
    enter_cgroups();
    /* These can only fail for a CPU that has gone offline, or a priority that is lower already. */
    struct field cpus = {0};
    if (order_next("cpus", &cpus))
        syscall(SYS_sched_setaffinity, 0, cpus.length, cpus.value);
    if (order_number("nice") > getpriority(PRIO_PROCESS, 0))
        setpriority(PRIO_PROCESS, 0, order_number("nice"));
    /* The agent has raised its own limit, which would break programs that use select(). */
    struct rlimit files;
    if (order_text("open_files") && getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = order_number("open_files");
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

/* The field reads "UID GID GROUP...". Sets the groups, and returns the uid. */
static uid_t join_groups(const char *role, gid_t *gid) {
    static gid_t groups[NGROUPS_MAX];
    char *at = (char *)order_text(role);
    errno = EINVAL;
    if (!at)
        record_fail("find", role);
    uid_t uid = strtoul(at, &at, 10);
    *gid = strtoul(at, &at, 10);
    size_t count = 0;
    while (*at == ' ' && count < NGROUPS_MAX)
        groups[count++] = strtoul(at, &at, 10);
    if (uid == (uid_t)-1 || *gid == (gid_t)-1 || seteuid(0) < 0 || setgroups(count, groups) < 0)
        record_fail("join the groups of the", role);
    return uid;
}

/* An agent that is not root serves only itself. The root of a user namespace that maps one user may
   not call setgroups(). */
static bool stays_as_agent(void) { return getuid() != 0 || order_number("as_agent"); }

void launcher_borrow(const char *role) {
    if (stays_as_agent())
        return;
    gid_t gid;
    uid_t uid = join_groups(role, &gid);
    if (setegid(gid) < 0 || seteuid(uid) < 0)
        record_fail("act as the", role);
}

void launcher_become(const char *role) {
    if (stays_as_agent())
        return;
    gid_t gid;
    uid_t uid = join_groups(role, &gid);
    if (setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0)
        record_fail("become the", role);
}

/* glibc's posix_spawn leaves its two private signals ignored, and its signal() refuses them. */
static void restore_private_signals(void) {
    const long default_action[8] = {0};
    for (int number = 32; number <= 33; number++)
        syscall(SYS_rt_sigaction, number, default_action, NULL, NSIG / 8);
}

void launcher_begin(void) {
    restore_private_signals();
    record_claim(RECORD_FD);
    order_load();
    tree_adopt_orphans();
    launcher_confine();
    view_enter();
}

void launcher_enter(void) {
    launcher_begin();
    launcher_become("owner");
}

void launcher_reset_signals(void) {
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}
