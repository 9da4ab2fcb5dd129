#include "stopped_calls.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "connectors.h"
#include "executable.h"
#include "network.h"
#include "stand_in.h"

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

enum { VERDICTS_KEPT = 16 };

/* On datagrams, as in hook/datagrams.c. */
static struct verdict {
    int port, result;
    time_t second;
} verdicts[VERDICTS_KEPT];

static pid_t process_of(pid_t thread) {
    char text[256];
    pid_t process = -1;
    snprintf(text, sizeof text, "/proc/%d/status", thread);
    FILE *status = fopen(text, "re");
    while (status && fgets(text, sizeof text, status) && sscanf(text, "Tgid: %d", &process) < 1)
        continue;
    if (status)
        fclose(status);
    return process;
}

static bool shares(pid_t process, const char *entry) {
    char path[64];
    struct stat theirs, ours;
    snprintf(path, sizeof path, "/proc/%d/%s", process, entry);
    if (stat(path, &theirs) < 0)
        return false;
    snprintf(path, sizeof path, "/proc/self/%s", entry);
    return stat(path, &ours) == 0 && ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

/* In a container that the program has made, an address means something else. */
static bool is_contained(pid_t thread) {
    return !shares(thread, "ns/net") || !shares(thread, "ns/mnt") || !shares(thread, "ns/pid") ||
           !shares(thread, "root");
}

/* A child that has the hook has done the job's part itself. */
static bool lacks_hook(pid_t thread) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/exe", thread);
    return executable_makes_own_calls(path);
}

static bool read_memory(const struct stopped_call *call, int argument, void *bytes, size_t size) {
    struct iovec here = {bytes, size}, there = {(void *)(uintptr_t)call->data.args[argument], size};
    return process_vm_readv(call->thread, &here, 1, &there, 1, 0) == (ssize_t)size;
}

static bool read_address(const struct stopped_call *call, int argument, struct address *address) {
    struct address read = {.length = (socklen_t)call->data.args[argument + 1]};
    return read.length < sizeof read.bytes && read_memory(call, argument, read.bytes, read.length) &&
           address_copy(address, &read.any, read.length);
}

static int copy_descriptor(const struct stopped_call *call, int number) {
    int process = (int)syscall(SYS_pidfd_open, call->thread, 0);
    process = process < 0 ? (int)syscall(SYS_pidfd_open, process_of(call->thread), 0) : process;
    int copy = (int)syscall(SYS_pidfd_getfd, process, number, 0);
    close(process);
    return copy;
}

static int option_of(int socket, int name) {
    int value = 0;
    getsockopt(socket, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
    return value;
}

static bool is_directory(int fd) {
    struct statx status;
    return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status) == 0 && S_ISDIR(status.stx_mode);
}

/* The rest of the program's own group is around its ghost, as in hook/kill.c. */
static bool signal_concerns_job(const struct stopped_call *call, struct helper_command *command) {
    int target = (int)call->data.args[0], signal = (int)call->data.args[1];
    pid_t group = getpgid(call->thread);
    bool is_for_group = signal > 0 && signal < NSIG && (!target || target == -group);
    if (is_for_group && !is_contained(call->thread) && lacks_hook(call->thread))
        sigqueue(getpid(), HOOK_GROUP_SIGNAL, (union sigval){.sival_int = group << HOOK_SIGNAL_BITS | signal});
    snprintf(command->argument, sizeof command->argument, "%d %d", target, signal);
    return target && target != -1 && kill(target, 0) < 0 && errno == ESRCH && lacks_hook(call->thread);
}

static bool lock_concerns_job(const struct stopped_call *call, struct helper_command *command) {
    struct flock lock;
    if (!is_stand_in(command->input) || !read_memory(call, 2, &lock, sizeof lock))
        return false;
    snprintf(command->argument, sizeof command->argument, "%d %d %d %d %lld %lld", (int)call->data.args[0],
             (int)call->data.args[1], lock.l_type, lock.l_whence, (long long)lock.l_start, (long long)lock.l_len);
    return lacks_hook(call->thread);
}

/* The server of a Unix socket may ask who has called it, so all that can be is left to the program. */
static bool concerns_job(const struct hook_environment *hook, const struct stopped_call *call,
                         struct helper_command *command) {
    struct address address;
    int number = call->data.nr;
    if (number == SYS_kill)
        return command->verb = "kill", signal_concerns_job(call, command);
    if ((command->input = copy_descriptor(call, (int)call->data.args[0])) < 0)
        return false;
    if (number == SYS_fcntl)
        return command->verb = "fcntl", lock_concerns_job(call, command);
    if (number == SYS_sendto)
        return command->verb = "sendto",
               option_of(command->input, SO_PROTOCOL) == IPPROTO_UDP && lacks_hook(call->thread);
    snprintf(command->argument, sizeof command->argument, "%d", (int)call->data.args[1]);
    if (number == SYS_flock)
        return command->verb = "flock", is_directory(command->input) || is_stand_in(command->input);
    if (number == SYS_listen) {
        int family = option_of(command->input, SO_DOMAIN);
        return command->verb = "listen", family == AF_INET || family == AF_INET6;
    }
    if (!read_address(call, 1, &address))
        return false;
    command->verb = number == SYS_connect ? "connect" : "bind";
    address_to_hex(&address, command->argument);
    return address.any.sa_family != AF_UNIX ||
           (number == SYS_connect && !network_is_hosts_own(hook, address.local.sun_path));
}

static int judge_datagram(const struct stopped_call *call, struct helper_command *command) {
    struct address to;
    if (!read_address(call, 4, &to) || to.any.sa_family == AF_UNIX || !address_is_loopback(&to))
        return LEFT_TO_KERNEL;
    address_to_hex(&to, command->argument);
    command->port = address_port(&to);
    const struct verdict *kept = &verdicts[command->port % VERDICTS_KEPT];
    return kept->port == command->port && kept->second == time(NULL) ? kept->result : NEEDS_HELPER;
}

/* The hook is in a dynamic Go program too, and so may start connectors. */
int stopped_call_judge(const struct hook_environment *hook, const struct stopped_call *call,
                       struct helper_command *command) {
    *command = (struct helper_command){.input = -1, .errors = -1};
    if ((call->data.arch & 0xffff) != __ehdr_start.e_machine)
        return LEFT_TO_KERNEL;
    int result = call->data.nr == SYS_sendto ? judge_datagram(call, command) : NEEDS_HELPER;
    if (result != NEEDS_HELPER)
        return result;
    if (!concerns_job(hook, call, command) || is_connector(call->thread) || is_contained(call->thread)) {
        close(command->input);
        return LEFT_TO_KERNEL;
    }
    command->errors = copy_descriptor(call, STDERR_FILENO);
    return NEEDS_HELPER;
}

/* The holder is on another host, so it has no pid here. Its range is given as the one asked about. */
static int report_holder(const struct stopped_call *call, short type) {
    struct flock lock;
    struct iovec here = {&lock, sizeof lock}, there = {(void *)(uintptr_t)call->data.args[2], sizeof lock};
    if (!read_memory(call, 2, &lock, sizeof lock))
        return EFAULT;
    lock.l_type = type;
    lock.l_pid = 0;
    return process_vm_writev(call->thread, &here, 1, &there, 1, 0) < 0 ? errno : 0;
}

int stopped_call_finish(const struct stopped_call *call, const struct helper_command *command, int status) {
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : SOCKET_CALL_NOT_MADE;
    if (code == SOCKET_CALL_READ_LOCKED || code == SOCKET_CALL_WRITE_LOCKED)
        return report_holder(call, code == SOCKET_CALL_READ_LOCKED ? F_RDLCK : F_WRLCK);
    int result = code < SOCKET_CALL_NOT_MADE ? code : LEFT_TO_KERNEL;
    if (call->data.nr == SYS_sendto)
        verdicts[command->port % VERDICTS_KEPT] = (struct verdict){command->port, result, time(NULL)};
    return result;
}
