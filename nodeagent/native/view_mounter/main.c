/* Starts the two ends of a view's file system, and hands the view to each caller on descriptor 4.

       view_mounter stage=FOLDER [rootless=1] [part=PART origin=PATH]... client=WORD...
   server=WORD... [variable=NAME=VALUE]... view_mounter stage=FOLDER [rootless=1] probe=1

   The second form mounts nothing that lasts, and prints what this host would not let it do. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "handed.h"
#include "launcher.h"
#include "mounter.h"
#include "order.h"
#include "tree.h"
#include "view.h"

enum { FIRST_OTHER_FD = 3, LISTENER_FD = 4, PIPE_BYTES = 1 << 20, LINGER_MILLISECONDS = 1500 };

static char **arguments;
static char plan[VIEW_PLAN_MAX];
static size_t plan_length;

/* The mount namespace, and the user namespace if there is one. */
static int namespaces[2];
static size_t namespace_count;
static int last_caller; /* The highest of their descriptors. */

/* The values of the arguments with that keyword, and a NULL. */
static char **values_of(const char *keyword) {
    size_t count = 0, length = strlen(keyword);
    while (arguments[count])
        count++;
    char **values = calloc(count + 1, sizeof *values), **next = values;
    if (!values)
        _exit(1);
    for (char **argument = arguments; *argument; argument++)
        if (strncmp(*argument, keyword, length) == 0 && (*argument)[length] == '=')
            *next++ = *argument + length + 1;
    return values;
}

static void require(const char *failed_act) {
    if (failed_act)
        record_fail(failed_act, "for the view");
}

static int probe(const char *stage, bool is_rootless) {
    uid_t uid = getuid();
    gid_t gid = getgid();
    int device;
    const char *failed_act = is_rootless ? mounts_enter_user_namespace(uid, gid) : NULL;
    if (failed_act || (failed_act = mounts_open_device(&device)) ||
        (failed_act = mounts_begin(stage, uid, gid, device)))
        printf("%s\n%s\n", failed_act, strerror(errno));
    return 0;
}

/* It gets `others`, which end with -1, after its standard error. */
static void start(char **argv, char **environment, int input, int output, const int *others) {
    pid_t pid = fork();
    if (pid < 0)
        record_fail("start", *argv);
    if (pid > 0)
        return;
    if (chdir("/") < 0)
        _exit(1);
    launcher_become("owner");
    signal(TREE_KILL,
           SIG_IGN); /* That call raises it on a pilot, unless the parent is the agent. */
    launcher_reset_signals();
    dup2(input, STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    for (int number = FIRST_OTHER_FD; *others >= 0; number++)
        dup2(*others++, number);
    execve(*argv, argv, environment);
    _exit(127);
}

/* The client comes first, since the building waits for it. */
static void start_both_ends(int device) {
    int requests[2], replies[2], rings[2];
    if (pipe2(requests, O_CLOEXEC) < 0 || pipe2(replies, O_CLOEXEC) < 0)
        record_fail("make", "a pipe");
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, rings) < 0)
        record_fail("make", "a socket");
    fcntl(requests[0], F_SETPIPE_SZ, PIPE_BYTES);
    fcntl(replies[0], F_SETPIPE_SZ, PIPE_BYTES);
    start(values_of("client"), (char *[]){NULL}, replies[0], requests[1],
          (int[]){device, rings[1], -1});
    start(values_of("server"), values_of("variable"), requests[0], replies[1],
          (int[]){rings[0], -1});
    for (int end = 0; end < 2; end++) {
        close(requests[end]);
        close(replies[end]);
        close(rings[end]);
    }
}

static int open_namespace(int proc, const char *path) {
    int fd = openat(proc, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        record_fail("open /proc's", path);
    return fd;
}

/* The mounter itself ends up outside the view again. */
static void build(const char *stage, bool is_rootless) {
    uid_t uid = value_unsigned(field(order_field("owner"), "uid"));
    gid_t gid = value_unsigned(field(order_field("owner"), "gid"));
    int device;
    if (is_rootless)
        require(mounts_enter_user_namespace(uid, gid));
    int proc = open("/proc", O_PATH | O_CLOEXEC), node = open("/", O_PATH | O_CLOEXEC);
    int outside = open_namespace(proc, "self/ns/mnt");
    require(mounts_open_device(&device));
    start_both_ends(device);
    require(mounts_begin(stage, uid, gid, device));
    close(device); /* Once the client alone has it, its death ends every wait on the view. */
    require(mounts_finish(values_of("part"), values_of("origin"), node));
    namespaces[namespace_count++] = open_namespace(proc, "self/ns/mnt");
    if (is_rootless)
        namespaces[namespace_count++] = open_namespace(proc, "self/ns/user");
    if (setns(outside, CLONE_NEWNS) < 0)
        record_fail("leave", "the view");
}

static void watch(int events, int fd) {
    epoll_ctl(events, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
}

/* Until the agent says so, the lease ends, or either end has gone. A job that is stopped leaves its
   view running: a program that waits for a file could not stop. Returns whether an end has gone.

   A caller stays connected, and ends its programs when this process does (view.h). */
static bool serve(int signals) {
    int events = epoll_create1(EPOLL_CLOEXEC);
    watch(events, signals);
    watch(events, LISTENER_FD);
    for (double left; (left = tree_lease_left()) > 0;) {
        struct epoll_event event;
        struct signalfd_siginfo info;
        if (epoll_wait(events, &event, 1, (left < 3600 ? left : 3600) * 1000 + 1) < 1)
            continue;
        int fd = event.data.fd;
        if (fd == signals && read(signals, &info, sizeof info) > 0) {
            if (info.ssi_signo == TREE_KILL || waitpid(-1, NULL, WNOHANG) > 0)
                return info.ssi_signo != TREE_KILL;
        } else if (fd == LISTENER_FD && (fd = accept4(fd, NULL, NULL, SOCK_CLOEXEC)) >= 0) {
            last_caller = fd > last_caller ? fd : last_caller;
            handed_send(fd, plan, plan_length, namespaces, namespace_count);
            watch(events, fd);
        } else if (fd != signals) {
            close(fd);
        }
    }
    return false;
}

int main(int argc, char **argv) {
    (void)argc;
    arguments = argv;
    const char *stage = *values_of("stage");
    bool is_rootless = *values_of("rootless");
    if (stage && *values_of("probe"))
        return probe(stage, is_rootless);
    if (!stage || !*values_of("client") || !*values_of("server")) {
        fputs("view_mounter: only an agent starts this program\n", stderr);
        return 2;
    }
    launcher_begin();
    for (char **part = values_of("part"); *part; part++) {
        errno = E2BIG;
        require(plan_length + strlen(*part) < sizeof plan ? NULL : "hold the plan");
        plan_length = stpcpy(plan + plan_length, *part) + 1 - plan;
    }
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    fcntl(LISTENER_FD, F_SETFD, FD_CLOEXEC);
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, TREE_KILL);
    int signals = signalfd(-1, &awaited, SFD_CLOEXEC);
    build(stage, is_rootless);
    launcher_become("owner");
    bool has_failed = serve(signals);
    close(LISTENER_FD);
    /* A warden that is being killed has yet to remove its scratch directory. The client ends by
       itself when the last process leaves the view. */
    if (order_number("lingers") && !has_failed) {
        close(namespaces[0]);
        poll(&(struct pollfd){signals, POLLIN, 0}, 1, LINGER_MILLISECONDS);
    }
    /* Before the client goes, so that no program takes the errors that follow for answers. */
    for (int fd = LISTENER_FD + 1; fd <= last_caller; fd++) {
        if (has_failed)
            send(fd, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
        shutdown(fd, SHUT_RDWR);
    }
    mounts_remove_points();
    tree_finish();
    _exit(0);
}
