/* Runs on a task's node, and becomes its program:

       srun task SLOTS CPUS GPUS DIRECTORY PRELOAD MEASURE NAME=VALUE... -- PROGRAM ARG...

   CPUS and GPUS are positions in the job's share here, which has SLOTS slots; empty for all.
   PRELOAD is empty unless the task is served PMI, and MEASURE unless its memory is limited. */
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "srun.h"

static _Noreturn void fail(const char *act, const char *object) {
    int failure = errno;
    fprintf(stderr, "slurmstepd: error: %s: %s: %s\n", act, object, strerror(failure));
    exit(failure);
}

static bool is_listed(const char *list, int position) {
    for (char *end; *list; list = end + (*end == ','))
        if (strtol(list, &end, 10) == position || end == list)
            return end != list;
    return false;
}

/* A node may have more slots than CPUs, and then a slot is no CPU of its own. */
static void bind_cpus(int slots, const char *positions) {
    cpu_set_t cpus;
    if (!*positions || sched_getaffinity(0, sizeof cpus, &cpus) < 0 || CPU_COUNT(&cpus) != slots)
        return;
    for (int cpu = 0, position = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus) && !is_listed(positions, position++))
            CPU_CLR(cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

static void choose_gpus(const char *positions) {
    static const char NAME[] = "CUDA_VISIBLE_DEVICES";
    if (!*positions || !getenv(NAME))
        return;
    char *all = strdupa(getenv(NAME)), *chosen = strdupa(all), *end = chosen;
    *end = 0;
    for (int position = 0; all; position++) {
        const char *name = strsep(&all, ",");
        if (is_listed(positions, position))
            end = stpcpy(stpcpy(end, end == chosen ? "" : ","), name);
    }
    setenv(NAME, chosen, true);
}

static void put_first(const char *name, const char *value) {
    char *joined;
    const char *rest = getenv(name);
    if (asprintf(&joined, "%s%s%s", value, rest ? ":" : "", rest ?: "") >= 0)
        setenv(name, joined, true);
}

static void set_number(const char *name, int value) {
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    setenv(name, text, true);
}

static bool copy(int from, int to) {
    char data[4096];
    ssize_t length = read(from, data, sizeof data);
    return length > 0 && write(to, data, length) == length;
}

static _Noreturn void join_pmi_pipes(int socket) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL); /* The task's signals are not meant for us. */
    close(0), close(1), close(2);
    struct pollfd polls[] = {{socket, POLLIN, 0}, {PMI_REPLIES, POLLIN, 0}};
    while (poll(polls, 2, -1) > 0 && (!polls[0].revents || copy(socket, PMI_REQUESTS)) &&
           (!polls[1].revents || copy(PMI_REPLIES, socket)))
        continue;
    _exit(0);
}

/* A grandchild joins the pipes to a socket, so that the program has no child that it did not make. */
static void offer_pmi(void) {
    int ends[2];
    pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0 ? -1 : fork();
    if (child < 0)
        fail("cannot serve MPI", "fork");
    close(ends[child == 0]);
    if (child == 0 && fork() == 0)
        join_pmi_pipes(ends[0]);
    if (child == 0)
        _exit(0);
    waitpid(child, NULL, 0);
    close(PMI_REQUESTS), close(PMI_REPLIES);
    dup2(ends[1], PMI_FD), close(ends[1]);
    set_number("PMI_FD", PMI_FD);
}

void become_task(char **words) {
    char **argv = words;
    while (*argv && (argv - words < 6 || strcmp(*argv, "--")))
        argv++;
    if (!*argv || !*++argv) {
        fputs("srun: only bpspool itself starts this program\n", stderr);
        exit(2);
    }
    bind_cpus(atoi(words[0]), words[1]);
    choose_gpus(words[2]);
    if (*words[3] && chdir(words[3]) < 0)
        fail("couldn't chdir", words[3]);
    if (*words[3])
        setenv("PWD", get_current_dir_name() ?: words[3], true);
    if (*words[5])
        memory_start_reporting();
    if (*words[4])
        offer_pmi();
    if (*words[4] && !strpbrk(words[4], ": ")) { /* The dynamic linker would split that path. */
        put_first("LD_PRELOAD", words[4]);
        put_first("ASAN_OPTIONS", "verify_asan_link_order=0");
    }
    for (char **variable = words + 6; variable < argv - 1; variable++)
        putenv(*variable);
    set_number("SLURM_TASK_PID", getpid());
    execvp(argv[0], argv);
    char *here; /* Slurm also looks in the current directory. */
    bool is_missing = errno == ENOENT || errno == EACCES; /* PATH may have a closed folder. */
    if (is_missing && !strchr(argv[0], '/') && asprintf(&here, "./%s", argv[0]) >= 0)
        execvp(here, argv);
    fail("execve()", argv[0]);
}
