/* The viewer: builds one view, and hands it to each keeper or warden that calls on descriptor 4.

       viewer STAGE [PART ORIGIN]... "" SSHFS... "" VARIABLE... "" GHOST... "" VARIABLE...

   Only the building is done as root. The mounts are in no namespace but the view's, so the kernel
   removes them when the last process has left it, however that comes about. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "footprint.h"
#include "launcher.h"
#include "order.h"
#include "tree.h"
#include "view.h"
#include "viewer.h"

enum { LISTENER_FD = 4, PIPE_BYTES = 1 << 20, LINGER_MILLISECONDS = 1500 };

static struct commission commission;
static char plan[VIEW_PLAN_MAX];
static size_t plan_length;

static char **next_section(char ***words) {
    char **first = *words;
    while (**words && strcmp(**words, "") != 0)
        ++*words;
    if (**words)
        *(*words)++ = NULL;
    return first;
}

static void read_arguments(char **words) {
    char **head = next_section(&words);
    commission.client = next_section(&words);
    commission.client_environment = next_section(&words);
    commission.server = next_section(&words);
    commission.server_environment = words;
    if (!head[0] || !head[1] || !*words) {
        fputs("viewer: only an agent starts this program\n", stderr);
        _exit(2);
    }
    commission.stage = head[1];
    commission.parts = head + 2;
    for (char **part = commission.parts; *part; part += 2)
        if (plan_length + strlen(*part) < sizeof plan)
            plan_length = stpcpy(plan + plan_length, *part) + 1 - plan;
}

static void start(char **argv, char **environment, int input, int output, int device, int outside) {
    pid_t pid = fork();
    if (pid < 0)
        record_fail("start", *argv);
    if (pid > 0)
        return;
    if (setns(outside, CLONE_NEWNS) < 0)
        _exit(1);
    launcher_become("owner");
    launcher_reset_signals();
    struct rlimit files; /* All the files that the job has open here. */
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    dup2(input, STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    if (device >= 0)
        dup2(device, VIEW_DEVICE_FD);
    execve(*argv, argv, environment);
    _exit(127);
}

static void start_both_ends(int device, int outside) {
    int requests[2], replies[2];
    if (pipe2(requests, O_CLOEXEC) < 0 || pipe2(replies, O_CLOEXEC) < 0)
        record_fail("make", "a pipe");
    fcntl(requests[0], F_SETPIPE_SZ, PIPE_BYTES);
    fcntl(replies[0], F_SETPIPE_SZ, PIPE_BYTES);
    start(commission.server, commission.server_environment, requests[0], replies[1], -1, outside);
    start(commission.client, commission.client_environment, replies[0], requests[1], device,
          outside);
    /* Once sshfs alone has the device, its death ends every wait on the view. */
    const int spent[] = {device, requests[0], requests[1], replies[0], replies[1]};
    for (size_t i = 0; i < sizeof spent / sizeof *spent; i++)
        close(spent[i]);
}

static int open_namespace(int proc) {
    int fd = openat(proc, "self/ns/mnt", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        record_fail("open", "/proc/self/ns/mnt");
    return fd;
}

/* Returns the namespace. The viewer itself ends up outside it again. */
static int build(int *master) {
    int proc = open("/proc", O_PATH | O_CLOEXEC), node = open("/", O_PATH | O_CLOEXEC);
    int outside = open_namespace(proc);
    start_both_ends(mounts_begin(commission.stage), outside);
    *master = mounts_finish(commission.parts, node);
    int view = open_namespace(proc);
    if (setns(outside, CLONE_NEWNS) < 0)
        record_fail("leave", "the view");
    return view;
}

static void hand_over(int caller, int view) {
    char control[CMSG_SPACE(sizeof view)] __attribute__((aligned)) = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){plan, plan_length},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(sizeof view);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), &view, sizeof view);
    sendmsg(caller, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* Until the agent says so, the lease ends, or either end has gone. A job that is stopped leaves
   its view running: a program that waits for a file could not stop. */
static void serve(int view, int master, int signals) {
    for (bool is_small = false; tree_lease_left() > 0;) {
        struct pollfd polls[] = {{signals, POLLIN, 0}, {LISTENER_FD, POLLIN, 0}};
        double seconds = !is_small ? 0.25 : tree_lease_left() < 3600 ? tree_lease_left() : 3600;
        if (poll(polls, 2, seconds * 1000 + 1) == 0 && !is_small) {
            is_small = true;
            footprint_shed();
        }
        struct signalfd_siginfo info;
        if (polls[0].revents && read(signals, &info, sizeof info) > 0 &&
            (info.ssi_signo == TREE_KILL || waitpid(-1, NULL, WNOHANG) > 0))
            return;
        int caller = polls[1].revents ? accept4(LISTENER_FD, NULL, NULL, SOCK_CLOEXEC) : -1;
        if (caller < 0)
            continue;
        if (faccessat(master, &VIEW_DOORBELL[1], F_OK, 0) < 0 && errno != ENOENT)
            return;
        hand_over(caller, view);
        close(caller);
    }
}

int main(int argc, char **argv) {
    (void)argc;
    read_arguments(argv);
    launcher_begin();
    fcntl(LISTENER_FD, F_SETFD, FD_CLOEXEC);
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, TREE_KILL);
    int signals = signalfd(-1, &awaited, SFD_CLOEXEC), master, view = build(&master);
    launcher_become("owner");
    serve(view, master, signals);
    close(LISTENER_FD);
    /* A warden that is being killed has yet to remove its scratch directory. sshfs ends by itself
       when the last process leaves the view. */
    if (order_number("lingers")) {
        close(view);
        close(master);
        poll(&(struct pollfd){signals, POLLIN, 0}, 1, LINGER_MILLISECONDS);
    }
    mounts_remove_grafts();
    tree_finish();
    _exit(0);
}
