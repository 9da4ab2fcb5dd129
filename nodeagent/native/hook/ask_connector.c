#include "ask_connector.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK_BYTES = 64 << 10, ENTRY_MAX = HOOK_PATH_MAX + 32 };

struct command {
    const char *path, **argv, **environment;
    int input, output;
};

/* A step that was sent to a node is meant to see that node, so only moved programs count there. */
enum role hook_role(void) {
    int former = errno;
    enum role role = active_hook ? network_role(active_hook->agent, active_hook->attempt) : ROLE_ALONE;
    errno = former;
    return role == ROLE_NODE && !active_hook->is_descendant ? ROLE_ALONE : role;
}

uint64_t socket_option(int fd, int name) {
    union { uint64_t wide; int narrow; } value = {0};
    socklen_t length = sizeof value;
    int former = errno;
    getsockopt(fd, SOL_SOCKET, name, &value, &length);
    errno = former;
    return length == sizeof value ? value.wide : (uint64_t)value.narrow;
}

static _Noreturn void become_connector(const struct command *command) {
    int input = fcntl(command->input, F_DUPFD_CLOEXEC, 3);
    int output = fcntl(command->output, F_DUPFD_CLOEXEC, 3);
    if (dup2(output, STDOUT_FILENO) >= 0 && dup2(input, STDIN_FILENO) >= 0)
        syscall(SYS_execve, command->path, command->argv, command->environment);
    _exit(127);
}

/* An exec would make this child visible to the program's wait(), so its own child does that. The
 * warden or the keeper then adopts the connector. */
static int start_orphan(void *command) {
    if (vfork() == 0) become_connector(command);
    return 0;
}

/* The connector inherits the full mask, and keeps it: the job's signals are not meant for it. */
static void start(struct command *command) {
    char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED) return;
    sigset_t all, former;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &former);
    pid_t child = clone(start_orphan, stack + STACK_BYTES, CLONE_VM | CLONE_VFORK, command);
    if (child > 0) syscall(SYS_wait4, child, NULL, __WCLONE, NULL);
    sigprocmask(SIG_SETMASK, &former, NULL);
    munmap(stack, STACK_BYTES);
}

bool ask_connector(const char *verb, const char *subject, int fd, void *answer, size_t size) {
    char path[ENTRY_MAX], agent[ENTRY_MAX], attempt[ENTRY_MAX];
    stpcpy(stpcpy(path, active_hook->agent), "/bin/" CONNECTOR);
    stpcpy(stpcpy(agent, "BPSPOOL_AGENT="), active_hook->agent);
    stpcpy(stpcpy(attempt, "BPSPOOL_ATTEMPT="), active_hook->attempt);
    int ends[2], former = errno;
    ssize_t length = -1;
    if (pipe2(ends, O_CLOEXEC) == 0) {
        start(&(struct command){path, (const char *[]){CONNECTOR, verb, subject, NULL},
                                (const char *[]){agent, attempt, NULL}, fd < 0 ? ends[0] : fd, ends[1]});
        syscall(SYS_close, ends[1]); /* Unlike libc's, these are no points of cancellation. */
        length = TEMP_FAILURE_RETRY(syscall(SYS_read, ends[0], answer, size));
        syscall(SYS_close, ends[0]);
    }
    errno = former;
    return length == (ssize_t)size;
}

bool finds_clash(const char *verb, const char *subject, char *agreement) {
    struct clash found = {0};
    ask_connector(verb, subject, -1, &found, sizeof found);
    if (agreement) *agreement = *found.line;
    if (!found.line[0] || !found.line[1]) return false;
    char line[sizeof found.line + 96];
    int length = snprintf(line, sizeof line, "bpspool: %.64s: %s\n", program_invocation_short_name, found.line);
    errno = write(STDERR_FILENO, line, length) < 0 ? errno : EREMOTE;
    return true;
}

int ask_about(const char *verb, const struct address *address, int fd) {
    char hex[ADDRESS_HEX_SIZE];
    int outcome;
    address_to_hex(address, hex);
    return ask_connector(verb, hex, fd, &outcome, sizeof outcome) ? outcome : NO_ANSWER;
}
