#include "launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "order.h"
#include "record.h"
#include "tree.h"
#include "view.h"

enum { MAX_CPUS = 8192 };

int launcher_lowered;

static void enter_cgroups(void) {
    for (char **file = order_list("cgroups"); *file; file++) {
        int fd = open(*file, O_WRONLY | O_CLOEXEC);
        if (fd < 0 || write(fd, "0", 1) < 0)
            record_fail("enter", *file);
        close(fd);
    }
}

void launcher_confine(void) {
    enter_cgroups();
    /* These can only fail for a CPU that has gone offline, or a priority that is lower already. */
    cpu_set_t sets[MAX_CPUS / CPU_SETSIZE] = {0};
    struct value cpus = order_field("cpus");
    for (struct value cpu = {0}; value_next(cpus, &cpu);)
        CPU_SET_S((size_t)value_number(cpu), sizeof sets, sets);
    if (value_count(cpus))
        sched_setaffinity(0, sizeof sets, sets);
    int lowered = order_number("nice") - getpriority(PRIO_PROCESS, 0);
    if (lowered > 0 && setpriority(PRIO_PROCESS, 0, order_number("nice")) == 0)
        launcher_lowered = lowered;
    /* The agent has raised its own limit, which would break programs that use select(). */
    struct rlimit files;
    if (order_number("open_files") > 0 && getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = order_number("open_files");
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

/* Sets the groups, and returns the uid. A missing number would read as root's. */
static uid_t join_groups(const char *role, gid_t *gid) {
    static gid_t groups[NGROUPS_MAX];
    struct value user = order_field(role), listed = field(user, "groups");
    errno = EINVAL;
    if (!field(user, "uid").start || !field(user, "gid").start)
        record_fail("find", role);
    uid_t uid = (int64_t)value_number(field(user, "uid"));
    *gid = (int64_t)value_number(field(user, "gid"));
    size_t count = 0;
    for (struct value group = {0}; count < NGROUPS_MAX && value_next(listed, &group);)
        groups[count++] = (int64_t)value_number(group);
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

/* A change of user clears this request, so it comes after the last one. */
static void die_with_agent(void) {
    pid_t agent = order_number("dies_with");
    if (agent && (prctl(PR_SET_PDEATHSIG, TREE_KILL) < 0 || getppid() != agent))
        raise(TREE_KILL);
}

void launcher_become(const char *role) {
    if (!stays_as_agent()) {
        gid_t gid;
        uid_t uid = join_groups(role, &gid);
        if (setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0)
            record_fail("become the", role);
    }
    die_with_agent();
}

/* glibc's posix_spawn leaves its two private signals ignored, and its signal() refuses them. */
static void restore_private_signals(void) {
    const long default_action[8] = {0};
    for (int number = 32; number <= 33; number++)
        syscall(SYS_rt_sigaction, number, default_action, NULL, NSIG / 8);
}

void launcher_begin(void) {
    setsid(); /* Not every Python's posix_spawn can. */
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
