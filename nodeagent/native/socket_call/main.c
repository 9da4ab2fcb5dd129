/* Makes one call, under the hook, for a program that the hook cannot enter.

       socket_call connect ADDRESS, socket_call bind ADDRESS, socket_call listen BACKLOG,
       socket_call flock OPERATION, socket_call kill "PID SIGNAL"

   Two verbs only do the job's part, and leave the call itself to the kernel if nothing speaks against it:

       socket_call sendto ADDRESS, socket_call fcntl "FD COMMAND TYPE WHENCE START LENGTH"

   The socket or the file is stdin, and the exit status is 0 or the errno. keeper/socket_calls.c starts it. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "keeper_call.h"
#include "network.h"

/* A lock on this host would be this process's, so only the ghost's is taken. It runs without the hook. */
static int lock_real_file(const char *words) {
    struct hook_environment hook;
    struct keeper_call call;
    struct stat status;
    int fd, command;
    short type, whence;
    long long start, length;
    if (sscanf(words, "%d %d %hd %hd %lld %lld", &fd, &command, &type, &whence, &start, &length) != 6 ||
        !keeper_call_of_fcntl(&call, command) || !hook_environment_read(&hook, environ) ||
        fstat(STDIN_FILENO, &status) < 0)
        return ENOLCK;
    call.fd = fd;
    call.inode = status.st_ino;
    call.lock = (struct flock){.l_type = type, .l_whence = whence, .l_start = start, .l_len = length};
    int error = keeper_call(&hook, &call);
    if (error || call.kind != CALL_TEST_LOCK || call.lock.l_type == F_UNLCK)
        return error ?: SOCKET_CALL_NOT_MADE;
    return call.lock.l_type == F_RDLCK ? SOCKET_CALL_READ_LOCKED : SOCKET_CALL_WRITE_LOCKED;
}

static int send_signal(const char *words) {
    int target, signal;
    if (sscanf(words, "%d %d", &target, &signal) != 2)
        return SOCKET_CALL_NOT_MADE;
    return kill(target, signal) < 0 ? errno : 0;
}

/* The hook judges a connection by UDP as it does a datagram. */
static int judge_datagram(const struct address *to) {
    int trial = socket(to->any.sa_family, SOCK_DGRAM, 0);
    return connect(trial, &to->any, to->length) < 0 && errno == EHOSTUNREACH ? errno : SOCKET_CALL_NOT_MADE;
}

int main(int argc, char **argv) {
    struct address address;
    if (argc != 3)
        return SOCKET_CALL_NOT_MADE;
    if (!strcmp(argv[1], "listen"))
        return listen(STDIN_FILENO, atoi(argv[2])) < 0 ? errno : 0;
    if (!strcmp(argv[1], "flock"))
        return flock(STDIN_FILENO, atoi(argv[2])) < 0 ? errno : 0;
    if (!strcmp(argv[1], "fcntl"))
        return lock_real_file(argv[2]);
    if (!strcmp(argv[1], "kill"))
        return send_signal(argv[2]);
    if (!address_from_hex(&address, argv[2]))
        return SOCKET_CALL_NOT_MADE;
    if (!strcmp(argv[1], "sendto"))
        return judge_datagram(&address);
    if (!strcmp(argv[1], "bind"))
        return bind(STDIN_FILENO, &address.any, address.length) < 0 ? errno : 0;
    return connect(STDIN_FILENO, &address.any, address.length) < 0 ? errno : 0;
}
