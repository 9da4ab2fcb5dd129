/* Runs a job step for srun. spooler/dialects/slurm/step_command.py writes its command line:

       srun step NAME=VALUE... [task NODE INPUT OUTPUT ERRORS MEGABYTES COUNT WORD...]... -- COMMAND...

   A task's words start a ghost, and on its node `srun task` (task.c). This program carries the
   tasks' streams (streams.c), lets MPI's ranks find each other (pmi.c), limits their memory
   (memory.c), passes signals on, and ends as the task with the highest status did. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "scoreboard.h"
#include "srun.h"

enum { OWN_SIGNALS, SPOOLER_SIGNALS, OWN_INPUT, OWN_POLLS };
#define NEVER 1e18
#define LISTEN_AFTER 0.1 /* A step that is over sooner never asks the spooler for its signals. */
#define SAME_SIGNAL 0.05 /* One for the group also comes through the client, our parent. */

struct task *tasks;
int task_count;

static char **settings, **command;
static sigset_t inherited_mask;
static struct rlimit inherited_files;
static int running, worst;
static bool is_killing, is_out_of_memory;
static double term_at = NEVER, kill_at = NEVER;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double least(double a, double b) { return a < b ? a : b; }

const char *setting(const char *name) {
    size_t length = strlen(name);
    for (char **word = settings; *word && strchr(*word, '='); word++)
        if (!strncmp(*word, name, length) && (*word)[length] == '=')
            return *word + length + 1;
    return "";
}

int number(const char *name) { return atoi(setting(name)); }

static void read_arguments(char **words, char **end) {
    settings = words;
    while (words < end && strchr(*words, '='))
        words++;
    if (!(tasks = calloc((end - words) / 7 + 1, sizeof *tasks)))
        err(1, "cannot start the step");
    for (int count; end - words > 7 && !strcmp(*words, "task"); words += 7 + count) {
        if ((count = atoi(words[6])) < 1 || count > end - words - 7)
            break;
        tasks[task_count++] = (struct task){.node = words[1],
                                            .paths = {words[2], words[3], words[4]},
                                            .allowed = strtoull(words[5], NULL, 10) << 10,
                                            .words = words + 7,
                                            .word_count = count};
    }
    if (!task_count || end - words < 2 || strcmp(*words, "--"))
        errx(2, "only bpspool itself starts this program; see `bpspool link --dialect slurm`");
    command = words + 1;
}

static bool has_terminal(const struct task *task) { return task == tasks && number("terminal"); }

/* The child goes when we do, and a ghost takes its program along. */
static pid_t fork_child(bool own_group) {
    pid_t parent = getpid(), pid = fork();
    if (pid < 0)
        err(1, "cannot start the step");
    if (own_group)
        setpgid(pid, pid);
    if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent))
        _exit(1);
    return pid;
}

static _Noreturn void execute(char **argv) {
    setrlimit(RLIMIT_NOFILE, &inherited_files);
    sigprocmask(SIG_SETMASK, &inherited_mask, NULL);
    execv(argv[0], argv);
    warn("%s", argv[0]);
    _exit(1);
}

static void start(struct task *task) {
    running++;
    if ((task->pid = fork_child(!has_terminal(task))) > 0) {
        for (int fd = 0; fd < 3; fd++)
            if (task->theirs[fd] > 2)
                close(task->theirs[fd]);
        if (task->requests >= 0)
            close(task->their_requests), close(task->their_replies);
        if (task->reports >= 0)
            close(task->their_reports);
        return;
    }
    for (int fd = 0; fd < 3; fd++)
        dup2(task->theirs[fd], fd);
    /* Each may have another's number now. */
    int reports = task->reports < 0 ? -1 : fcntl(task->their_reports, F_DUPFD_CLOEXEC, PMI_FD);
    if (task->requests >= 0) {
        int requests = fcntl(task->their_requests, F_DUPFD_CLOEXEC, PMI_FD);
        int replies = fcntl(task->their_replies, F_DUPFD_CLOEXEC, PMI_FD);
        dup2(requests, PMI_REQUESTS), dup2(replies, PMI_REPLIES);
    }
    if (reports >= 0)
        dup2(reports, MEMORY_REPORTS);
    int count = 0;
    while (command[count])
        count++;
    char **argv = calloc(task->word_count + count + 1, sizeof *argv);
    if (!argv)
        _exit(1);
    memcpy(mempcpy(argv, task->words, task->word_count * sizeof *argv), command,
           count * sizeof *argv);
    execute(argv);
}

/* Returns a pipe on which each signal that a user sends through the spooler comes as a byte. */
static int listen_to_spooler(void) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    if (fork_child(true) == 0) {
        int nothing = open("/dev/null", O_RDWR);
        dup2(nothing, 0), dup2(ends[1], 1), dup2(nothing, 2);
        unsetenv("BPSPOOL_TIMEOUT");
        execute((char *[]){(char *)setting("signals"), (char *)setting("id"), NULL});
    }
    close(ends[1]);
    return ends[0];
}

/* The note tells a ghost that the signal is for its program's children too. */
static void signal_tasks(int signal) {
    char scoreboard[PATH_MAX];
    snprintf(scoreboard, sizeof scoreboard, "%s/scoreboards/%s", getenv("BPSPOOL_AGENT") ?: "",
             getenv("BPSPOOL_ATTEMPT") ?: "");
    for (struct task *task = tasks; task < tasks + task_count; task++) {
        if (task->ended)
            continue;
        if (!has_terminal(task))
            scoreboard_note_signal(scoreboard, -task->pid, signal);
        kill(task->pid, signal);
    }
}

static void kill_tasks(const char *why) {
    if (running && !is_killing)
        warnx("error: %s, so the other tasks of step %s are killed", why, setting("id"));
    is_killing = true;
    signal_tasks(SIGKILL);
}

static int shell_status(int status) {
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static void on_end(struct task *task, int status) {
    task->ended = true;
    if (!has_terminal(task)) /* A child of the ghost stands for what its program left running. */
        kill(-task->pid, SIGTERM);
    if (running-- == task_count && number("wait"))
        kill_at = least(kill_at, now() + number("wait"));
    if (is_killing && (worst || is_out_of_memory) && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
        return;
    if (shell_status(status) > shell_status(worst))
        worst = status;
    int rank = task - tasks;
    if (WIFSIGNALED(status))
        warnx("error: %s: task %d: %s", task->node, rank, strsignal(WTERMSIG(status)));
    else if (status)
        warnx("error: %s: task %d: Exited with exit code %d", task->node, rank, shell_status(status));
    if (status && number("kill-on-bad-exit"))
        kill_tasks("a task has failed");
}

static void reap(void) {
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        for (struct task *task = tasks; task < tasks + task_count; task++)
            if (task->pid == pid && !task->ended)
                on_end(task, status);
}

static void take_own_signals(int fd) {
    static double last[NSIG];
    static pid_t senders[NSIG];
    for (struct signalfd_siginfo info; read(fd, &info, sizeof info) == sizeof info;) {
        int signal = info.ssi_signo;
        bool repeats = now() - last[signal] < SAME_SIGNAL && senders[signal] != (pid_t)info.ssi_pid;
        last[signal] = now(), senders[signal] = info.ssi_pid;
        if (signal == SIGCHLD)
            reap();
        else if (!repeats)
            signal_tasks(signal);
    }
}

static void take_spooler_signals(int *fd) {
    unsigned char signals[64];
    ssize_t count = read(*fd, signals, sizeof signals);
    for (ssize_t at = 0; at < count; at++)
        signal_tasks(signals[at]);
    if (count <= 0)
        close(*fd), *fd = -1;
}

static void keep_memory(struct task *task) {
    if (!memory_is_passed(task) || is_killing)
        return;
    warnx("error: %s: task %d: Out Of Memory; step %s may use %llu MB there", task->node,
          (int)(task - tasks), setting("id"), (unsigned long long)task->allowed >> 10);
    is_killing = is_out_of_memory = true;
    signal_tasks(SIGKILL);
}

static void keep_time(void) {
    if (now() >= term_at) {
        warnx("error: *** STEP %s CANCELLED DUE TO TIME LIMIT ***", setting("id"));
        term_at = NEVER, kill_at = least(kill_at, now() + number("kill-wait"));
        signal_tasks(SIGTERM);
    }
    if (now() >= kill_at) {
        kill_at = NEVER;
        kill_tasks("the time to wait is over");
    }
}

static int catch_signals(void) {
    static const int relayed[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT,
                                  SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};
    sigset_t caught, held;
    sigemptyset(&caught);
    for (size_t i = 0; i < sizeof relayed / sizeof *relayed; i++)
        sigaddset(&caught, relayed[i]);
    held = caught;
    sigaddset(&held, SIGPIPE), sigaddset(&held, SIGTTIN); /* The calls fail instead. */
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &held, &inherited_mask);
    return signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
}

static void serve(int own_signals) {
    struct pollfd *polls = calloc(OWN_POLLS + task_count * (STREAM_POLLS + 2), sizeof *polls);
    if (!polls || own_signals < 0)
        err(1, "cannot watch the step");
    struct pollfd *of_pmi = polls + OWN_POLLS, *of_memory = of_pmi + task_count;
    struct pollfd *of_streams = of_memory + task_count;
    polls[OWN_SIGNALS] = (struct pollfd){own_signals, POLLIN, 0};
    polls[SPOOLER_SIGNALS] = (struct pollfd){-1, POLLIN, 0};
    for (double listen_at = now() + LISTEN_AFTER; running;) {
        for (int rank = 0; rank < task_count; rank++) {
            of_pmi[rank] = (struct pollfd){tasks[rank].requests, POLLIN, 0};
            of_memory[rank] = (struct pollfd){tasks[rank].reports, POLLIN, 0};
        }
        streams_watch(&polls[OWN_INPUT], of_streams);
        double wait = least(least(least(listen_at, term_at), kill_at) - now(), 86400);
        poll(polls, of_streams - polls + task_count * STREAM_POLLS, wait < 0 ? 0 : 1000 * wait + 1);
        streams_serve(&polls[OWN_INPUT], of_streams);
        for (int rank = 0; rank < task_count; rank++) {
            if (of_pmi[rank].revents)
                pmi_serve(&tasks[rank]);
            if (of_memory[rank].revents)
                keep_memory(&tasks[rank]);
        }
        if (polls[SPOOLER_SIGNALS].revents)
            take_spooler_signals(&polls[SPOOLER_SIGNALS].fd);
        if (polls[OWN_SIGNALS].revents)
            take_own_signals(own_signals);
        if (!is_killing && pmi_is_stuck())
            kill_tasks("a task has ended without MPI_Finalize");
        keep_time();
        if (running && now() >= listen_at)
            listen_at = NEVER, polls[SPOOLER_SIGNALS].fd = listen_to_spooler();
    }
}

static _Noreturn void end_as(int status) {
    if (WIFSIGNALED(status)) {
        sigset_t none;
        sigemptyset(&none);
        prctl(PR_SET_DUMPABLE, 0);
        signal(WTERMSIG(status), SIG_DFL);
        raise(WTERMSIG(status));
        sigprocmask(SIG_SETMASK, &none, NULL);
    }
    exit(shell_status(status));
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "task"))
        become_task(argv + 2);
    read_arguments(argv + (argc > 1 ? 2 : 1), argv + argc);
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* The spooler frees the step's CPUs when the client goes. */
    for (int fd = 0; fd < 3; fd++) /* No pipe may get the number of a stream that is closed. */
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return 1;
    getrlimit(RLIMIT_NOFILE, &inherited_files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){inherited_files.rlim_max, inherited_files.rlim_max});
    streams_open();
    pmi_open();
    memory_open();
    int own_signals = catch_signals();
    if (atof(setting("time")) > 0)
        term_at = now() + atof(setting("time"));
    for (int rank = 0; rank < task_count; rank++)
        start(&tasks[rank]);
    serve(own_signals);
    streams_finish();
    end_as(is_out_of_memory ? SIGSTKFLT : worst); /* srun.py knows that signal. */
}
