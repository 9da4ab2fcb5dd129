/* The proxy stands between a client and its warden, and may exit while the warden goes on.

   The client waits for its child to exit, and a warden cannot hand its orphans to a successor. So
   the client's child forks the warden before anything runs. It stays in the client's process group,
   where it sees the Ctrl-C that the warden does not. */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tree.h"
#include "warden.h"

/* A script that succeeds this long after an interrupt has dealt with it, as a prompt does. */
enum { INTERRUPT_SECONDS = 10 };

static int peer = -1;
static double interrupted_at = -1;

static bool is_ignored(int number) {
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

static void relay_signals(int signals, pid_t client, pid_t warden) {
    for (struct signalfd_siginfo info; read(signals, &info, sizeof info) == sizeof info;) {
        if (is_interrupt(info.ssi_signo) && !is_ignored(info.ssi_signo))
            interrupted_at = tree_clock();
        if ((pid_t)info.ssi_pid == client)
            kill(warden, info.ssi_signo);
    }
}

static bool was_interrupted(int status) {
    return interrupted_at >= 0 && (status != 0 || tree_clock() < interrupted_at + INTERRUPT_SECONDS);
}

static _Noreturn void serve(pid_t client, pid_t warden, const sigset_t *all) {
    int signals = signalfd(-1, all, SFD_NONBLOCK), status = 0;
    if (signals < 0)
        err(REFUSED, "cannot watch for signals");
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != client)
        _exit(REFUSED);
    for (;;) {
        struct pollfd polls[] = {{signals, POLLIN, 0}, {peer, POLLIN, 0}};
        poll(polls, 2, -1);
        relay_signals(signals, client, warden);
        if (!polls[1].revents)
            continue;
        if (recv(peer, &status, sizeof status, 0) != sizeof status)
            break;
        bool leaves = !was_interrupted(status);
        send(peer, &leaves, sizeof leaves, MSG_NOSIGNAL);
        if (leaves)
            exit_as(status);
    }
    waitpid(warden, &status, 0);
    exit_as(status);
}

void proxy_fork(void) {
    int ends[2];
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
    pid_t client = getppid();
    pid_t warden = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ? -1 : fork();
    if (warden < 0)
        err(REFUSED, "cannot start the job");
    peer = ends[warden == 0];
    close(ends[warden != 0]);
    if (warden > 0)
        serve(client, warden, &all);
    signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &before, NULL);
}

/* Whoever reads the client's output must not have to wait for the warden, whose own descriptors
   are all closed on exec. */
static void close_inherited(void) {
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return;
    for (struct dirent *entry; (entry = readdir(descriptors));) {
        int fd = atoi(entry->d_name);
        if (entry->d_name[0] != '.' && fcntl(fd, F_GETFD) == 0)
            close(fd);
    }
    closedir(descriptors);
}

bool proxy_exists(void) { return peer >= 0; }

bool proxy_dismiss(int status) {
    bool has_left = false;
    close_inherited();
    return send(peer, &status, sizeof status, MSG_NOSIGNAL) > 0 &&
           recv(peer, &has_left, sizeof has_left, 0) > 0 && has_left;
}
