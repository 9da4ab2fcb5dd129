#include "program.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "descendants.h"
#include "channel.h"
#include "executable.h"
#include "full_disk.h"
#include "needs.h"
#include "procfs.h"
#include "retry.h"
#include "share.h"
#include "stream.h"
#include "trace.h"

struct program program;

static bool note_highest(pid_t pid, int fd, const char *target, void *highest) {
    (void)pid, (void)target;
    *(int *)highest = fd > *(int *)highest ? fd : *(int *)highest;
    return true;
}

/* A ghost that waited for its reader would pass on no signal, and could not end. So a line that does
   not fit now is left to a process of its own, which is not the ghost's child. */
static void write_warning(const char *line) {
    struct pollfd error = {STDERR_FILENO, POLLOUT, 0};
    struct stat status;
    bool is_file = fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode);
    bool fits = is_file || (strlen(line) < PIPE_BUF / 2 && poll(&error, 1, 0) > 0);
    pid_t child = fits ? -1 : fork();
    if (child < 0) {
        dprintf(STDERR_FILENO, "bpspool: %s\n", line);
    } else if (child > 0) {
        waitpid(child, NULL, 0);
    } else {
        int highest = 0;
        each_descriptor(getpid(), note_highest, &highest);
        for (int fd = 0; fd <= highest; fd++)
            if (fd != STDERR_FILENO)
                close(fd);
        sigprocmask(SIG_SETMASK, &program.mask, NULL);
        if (fork() == 0 && (fcntl(STDERR_FILENO, F_GETFL) & O_ACCMODE) != O_RDONLY &&
            poll(&error, 1, -1) > 0)
            dprintf(STDERR_FILENO, "bpspool: %s\n", line);
        _exit(0);
    }
}

void program_warn(const char *format, ...) {
    char line[3 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    int used = snprintf(line, PATH_MAX, "%.*s: ", PATH_MAX - 3, program.path);
    vsnprintf(line + used, sizeof line - used, format, arguments);
    va_end(arguments);
    /* A file's name must not steer the terminal, also not by UTF-8's C1 controls. */
    for (unsigned char *at = (unsigned char *)line; *at; at++)
        if (*at < ' ' || *at == 0x7f)
            *at = '?';
        else if (*at == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
            at[0] = at[1] = '?';
    /* If the user's is closed, number 2 may be one of ours, which all have FD_CLOEXEC. */
    if (fcntl(STDERR_FILENO, F_GETFD) == 0)
        write_warning(line);
}

void program_fail(const char *line, int status) {
    program_warn("%s", line);
    program_end(&(struct ending){.wait_status = W_EXITCODE(status, 0)});
}

bool program_fail_job(enum failure failure, const char *line) {
    char text[2 * PATH_MAX];
    snprintf(text, sizeof text, "%s %s: %s", base_name(program.path),
             failure == FAILURE_LOST ? "was lost" : "failed", line);
    return program.is_service || scoreboard_fail_job(program.scoreboard, failure, text);
}

static bool is_build_tool(pid_t pid) {
    char name[64];
    read_about(pid, "comm", name, sizeof name);
    name[strcspn(name, "\n")] = 0;
    for (struct table_entry tool = {0}; table_next(&program.table, TABLE_BUILD_TOOL, &tool);)
        if (strcmp(name, tool.text) == 0)
            return true;
    return false;
}

/* The shell of `gen | sort > out` would hide the death from make, which would then keep `out`. */
static void kill_recipe(void) {
    for (pid_t pid = getpid(), parent; (parent = parent_within_job(pid)) > 0; pid = parent) {
        if (is_build_tool(parent)) {
            if (pid != getpid())
                kill(pid, SIGKILL);
            return;
        }
    }
}

void program_die(const char *line) {
    program_fail_job(FAILURE_LOST, line);
    signal(SIGPIPE, SIG_IGN);
    program_warn("%s", line);
    if (!program.ended)
        kill_recipe();
    program_end(&(struct ending){.wait_status = SIGKILL});
}

void program_stay(const char *reason) {
    if (program.context.by_hand)
        program_fail(reason, STATUS_FAILED);
    retry_check_staying(reason);
    for (int signal = 1; signal < NSIG; signal++)
        if (sigismember(&program.forwarded, signal) == 1)
            raise(signal);
    sigprocmask(SIG_SETMASK, &program.mask, NULL);
    if (program.handover.hook.is_descendant)
        hook_environment_set_lender(&program.handover.hook, getpid());
    handover_stay(&program.handover, program.argv, reason);
    int error = errno;
    program_warn("%s", strerror(error));
    _exit(error == ENOENT ? 127 : 126);
}

static void keep_to(struct value cpus) {
    cpu_set_t set;
    CPU_ZERO(&set);
    for (struct value cpu = {0}; value_next(cpus, &cpu);)
        CPU_SET((int)value_number(cpu), &set);
    if (CPU_COUNT(&set))
        sched_setaffinity(0, sizeof set, &set);
}

void program_run_here(struct value answer) {
    if (value_count(field(answer, "host_files"))) {
        needs_give_host_files(value_texts(field(answer, "host_files")));
        program_stay("an MPI launcher places its ranks itself");
    }
    struct hook_environment below, *own = &program.handover.hook;
    const char *table = base_name(own->table);
    bool hooked = !own->is_descendant &&
                  descendants_prepare(&below, program.agent, program.attempt, table, 0, true);
    struct share share = {.environment = program.environment,
                          .hook = own->is_descendant ? own : hooked ? &below : NULL,
                          .path = program.path};
    keep_to(field(answer, "cpus"));
    share_apply(&share, value_texts(field(answer, "variables")));
    if (share.warning)
        program_warn("%s", share.warning);
    char **environment = share.environment;
    if (own->is_descendant) {
        program.handover.environment = environment;
        program_stay("it has a slot on its parent's node");
    }
    char reason[sizeof program.node + 64];
    snprintf(reason, sizeof reason, "its slot is on this host, %s", program.node);
    trace_stayed(program.trace, reason);
    if (hooked)
        descendants_exec(&below, program.path, program.argv, environment);
    else
        execve(program.path, program.argv, environment);
    program_stay(reason);
}

static struct timeval timeval_of(int64_t microseconds) {
    return (struct timeval){microseconds / 1000000, microseconds % 1000000};
}

static bool note_if_full(const char *link) {
    char path[PATH_MAX];
    if (!disk_is_full(link) || !realpath(link, path))
        return false;
    scoreboard_note_full_disk(program.scoreboard, path);
    return true;
}

/* On a shared disk the program writes its files itself, so only it has seen the error. */
static void note_full_disk(void) {
    for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
        const struct descriptor *file = &stream->descriptor;
        bool is_written = S_ISREG(file->identity.mode) && (file->flags & O_ACCMODE) != O_RDONLY;
        if (is_written && !stream->closed && note_if_full(proc_fd_path(*stream->numbers)))
            return;
    }
    note_if_full(".");
}

void program_end(const struct ending *ending) {
    struct rusage usage = {
        .ru_utime = timeval_of(ending->user_microseconds),
        .ru_stime = timeval_of(ending->system_microseconds),
        .ru_maxrss = ending->peak_kilobytes,
    };
    if (WIFEXITED(ending->wait_status) && WEXITSTATUS(ending->wait_status))
        note_full_disk();
    if (program.before_end)
        program.before_end();
    trace_ended(program.trace, ending->wait_status, &usage);
    scoreboard_add_usage(program.scoreboard, &usage);
    if (WIFEXITED(ending->wait_status))
        _exit(WEXITSTATUS(ending->wait_status));
    if (program.signal_as_status)
        _exit(255);
    int fatal = WTERMSIG(ending->wait_status);
    sigset_t others;
    sigfillset(&others);
    sigdelset(&others, fatal);
    prctl(PR_SET_DUMPABLE, 0); /* The ghost's core must not replace the program's. */
    signal(fatal, SIG_DFL);
    sigprocmask(SIG_SETMASK, &others, NULL);
    kill(getpid(), fatal);
    _exit(128 + fatal);
}
