/* The first process of an attempt's pid namespace on a node. It hands the namespace to each keeper
   that calls on descriptor 4 (lib/root/pid_namespace.h), and keeps new pids within the node's range.
   That needs the agent's rights, so it keeps them, and reads nothing that a user can write.

       pid_namespace ATTEMPT
       pid_namespace probe [rootless]

   The second form prints the limit on such a namespace's pids, or what this host would not allow. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "handed.h"
#include "launcher.h"
#include "order.h"
#include "pid_namespace.h"
#include "proxy.h"
#include "tree.h"
#include "user_namespace.h"
#include "view.h"

enum { LISTENER_FD = 4, LOOK_MILLISECONDS = 250, POINTS_MAX = 64 };

static int namespaces[NAMESPACE_KINDS];
static size_t namespace_count;
static uint64_t copied;
static int counter; /* The last pid that was given out. */

/* As a slave the copy still gets what the node's automounter mounts. */
static const char *make_namespaces(bool needs_users, uid_t uid, gid_t gid) {
    if (needs_users && !user_namespace_enter(uid, gid))
        return "make a user namespace";
    if (unshare(CLONE_NEWPID | CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_SLAVE | MS_REC, NULL) < 0)
        return "make a pid namespace";
    return NULL;
}

/* Read whole before anything is mounted, or the list would grow while it is read. */
static size_t list_mounts_within_proc(char *points[], size_t room) {
    size_t count = 0;
    FILE *table = setmntent("/proc/self/mounts", "r");
    for (struct mntent *entry; table && count < room && (entry = getmntent(table));)
        if (!strncmp(entry->mnt_dir, "/proc/", 6) && strcmp(entry->mnt_type, "autofs") != 0)
            count += (points[count] = strdup(entry->mnt_dir)) != NULL;
    if (table)
        endmntent(table);
    return count;
}

/* What the host has mounted within its own /proc, as a container does, is kept. */
static const char *mount_proc(void) {
    char *points[POINTS_MAX], source[PATH_MAX];
    size_t count = list_mounts_within_proc(points, POINTS_MAX);
    int old = open("/proc", O_PATH | O_CLOEXEC);
    if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return "mount /proc";
    if ((counter = open("/proc/sys/kernel/ns_last_pid", O_RDWR | O_CLOEXEC)) < 0)
        return "open /proc/sys/kernel/ns_last_pid";
    for (size_t i = 0; i < count; i++) {
        snprintf(source, sizeof source, "/proc/self/fd/%d%s", old, points[i] + strlen("/proc"));
        mount(source, points[i], NULL, MS_BIND, NULL);
        free(points[i]);
    }
    close(old);
    return NULL;
}

static int read_number(int fd) {
    char text[16] = "";
    return pread(fd, text, sizeof text - 1, 0) > 0 ? atoi(text) : 0;
}

static const char *count_from(int pid) {
    char text[16];
    return pwrite(counter, text, sprintf(text, "%d", pid), 0) < 0 ? "choose pids" : NULL;
}

static int probe(bool is_rootless) {
    const char *failed_act = make_namespaces(is_rootless, getuid(), getgid());
    pid_t child = failed_act ? 0 : fork();
    if (child)
        return child < 0 || waitpid(child, NULL, 0) < 0;
    if (failed_act || (failed_act = mount_proc()) || (failed_act = count_from(1)))
        printf("it cannot %s (%s)\n", failed_act, strerror(errno));
    else
        printf("%d\n", read_number(open("/proc/sys/kernel/pid_max", O_RDONLY)));
    return 0;
}

static void require(const char *failed_act) {
    if (failed_act)
        record_fail(failed_act, "for the job's pids");
}

static void hold(const char *path) {
    require((namespaces[namespace_count++] = open(path, O_RDONLY)) < 0 ? "open a namespace" : NULL);
}

/* In a view, an agent without root has its user namespace already. */
static void build(void) {
    struct value owner = order_field("owner");
    bool needs_users = order_number("rootless") && !view_is_entered();
    copied = mount_namespace_inode();
    require(make_namespaces(needs_users, value_unsigned(field(owner, "uid")),
                            value_unsigned(field(owner, "gid"))));
    if (order_number("dies_with"))
        prctl(PR_SET_PDEATHSIG, TREE_KILL);
    proxy_leave(false);
    require(mount_proc());
    require(count_from(order_number("next_pid")));
    hold("/proc/self/ns/pid");
    hold("/proc/self/ns/mnt");
    if (needs_users)
        hold("/proc/self/ns/user");
}

/* The kernel knows no range. Its upper half is room for the forks between two looks. */
static void keep_within_range(void) {
    int first = order_number("first_pid"), end = order_number("end_pid"), last = read_number(counter);
    if (last < first || last > first + (end - first) / 2)
        count_from(first);
}

static void watch(int events, int fd) {
    epoll_ctl(events, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
}

static bool is_told_to_end(int signals) {
    struct signalfd_siginfo info;
    bool has_signal = read(signals, &info, sizeof info) > 0;
    tree_reap(0, NULL);
    return has_signal && info.ssi_signo == TREE_KILL && !info.ssi_pid;
}

/* This process's end kills all in the namespace, so it lets the keepers report first. */
static void serve(int signals) {
    int events = epoll_create1(0), callers = 0;
    watch(events, signals);
    watch(events, LISTENER_FD);
    for (bool listens = true; listens || callers;) {
        struct epoll_event event;
        int fd = epoll_wait(events, &event, 1, LOOK_MILLISECONDS) == 1 ? event.data.fd : -1;
        bool ends = fd == signals && is_told_to_end(signals);
        keep_within_range();
        if (fd == LISTENER_FD && (fd = accept(fd, NULL, NULL)) >= 0) {
            handed_send(fd, &copied, sizeof copied, namespaces, namespace_count);
            watch(events, fd);
            callers++;
        } else if (fd >= 0 && fd != signals) {
            close(fd);
            callers--;
            tree_kill(0, NULL); /* Only a killed keeper leaves any, and its program is lost. */
        }
        if (listens && (ends || tree_lease_left() <= 0)) {
            epoll_ctl(events, EPOLL_CTL_DEL, LISTENER_FD, NULL);
            close(LISTENER_FD);
            listens = false;
        }
    }
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "probe"))
        return probe(argc > 2);
    launcher_begin();
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    build();
    sigset_t all;
    sigfillset(&all);
    serve(signalfd(-1, &all, SFD_NONBLOCK));
    tree_finish();
    _exit(0);
}
