/* Forks a step's program. The child opens the user's files, since any of them may block. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "handover.h"
#include "launcher.h"
#include "order.h"
#include "tree.h"
#include "warden.h"

struct findings {
    struct timespec tmp_changed;
    enum fault fault;
    int32_t error_number;
    char detail[sizeof record.detail];
};

static struct findings *shared; /* The child writes it, until its exec. */
static bool outputs_open;

static _Noreturn void fail(enum fault fault, const char *act, const char *object) {
    int status = fault != FAULT_PROGRAM ? 1 : errno == ENOENT ? 127 : 126;
    *(shared ? &shared->error_number : &record.error_number) = errno;
    char *detail = shared ? shared->detail : record.detail;
    snprintf(detail, sizeof record.detail, "cannot %s %.680s: %s", act, object, strerror(errno));
    if (shared) {
        shared->fault = fault;
        if (fault == FAULT_PROGRAM)
            dprintf(2, "bpspool: %s\n", detail);
    } else {
        record.fault = fault;
        record.wait_status = status << 8;
        record.ended = record.emptied = 1;
        record_save();
    }
    _exit(status);
}

static void move_descriptor(int from, int to) {
    dup2(from, to);
    close(from);
}

static void enter_directory(void) {
    if (chdir(order_text("directory")) < 0)
        fail(FAULT_DIRECTORY, "enter", order_text("directory"));
}

int start_open_output(const char *path, const char *name, int extra_flags) {
    /* Always appending, so that two names for one file do not overwrite each other. */
    int flags = O_WRONLY | O_CREAT | O_APPEND | O_NOCTTY | extra_flags;
    flags |= order_number("truncate") ? O_TRUNC : 0;
    int fd = open(path, flags, 0666);
    if (fd >= 0 || errno != EISDIR || !name)
        return fd;
    char inside[2 * PATH_MAX];
    snprintf(inside, sizeof inside, "%s/%s", path, name);
    return open(inside, flags, 0666);
}

static void open_output(const char *stream, const char *name, int number, int extra_flags) {
    const char *path = order_text(stream), *spool = delivery_spool(stream);
    int fd = start_open_output(path, name, extra_flags);
    if (fd < 0 && errno == ENOENT && spool)
        fd = start_open_output(path = spool, NULL, extra_flags);
    if (fd < 0)
        fail(FAULT_OUTPUT, "write", path);
    if (extra_flags)
        fcntl(fd, F_SETFL, O_APPEND);
    move_descriptor(fd, number);
}

static void open_outputs(int extra_flags) {
    umask(order_number("umask"));
    open_output("stdout", order_text("stdout_name"), 1, extra_flags);
    if (order_text("stderr"))
        open_output("stderr", order_text("stderr_name"), 2, extra_flags);
    else
        dup2(1, 2);
    outputs_open = true;
}

/* For a step that runs as someone other than the owner, whose outputs are still the owner's. */
void start_open_outputs_early(void) {
    launcher_borrow("owner");
    const char *errors = order_text("stderr");
    if (order_text("stdout")[0] != '/' || (errors && errors[0] != '/'))
        enter_directory();
    open_outputs(O_NONBLOCK);
}

static rlim_t bound(struct value limit, const char *name) {
    double number = value_number(field(limit, name));
    return number < 0 ? RLIM_INFINITY : (rlim_t)number;
}

/* No user can raise a hard limit, so that one holds. */
static void set_limits(void) {
    for (struct value wanted = {0}; value_next(order_field("limits"), &wanted);) {
        int resource = value_number(field(wanted, "resource"));
        rlim_t soft = bound(wanted, "soft"), hard = bound(wanted, "hard");
        struct rlimit limit;
        getrlimit(resource, &limit);
        limit.rlim_max = hard < limit.rlim_max ? hard : limit.rlim_max;
        limit.rlim_cur = soft < limit.rlim_max ? soft : limit.rlim_max;
        setrlimit(resource, &limit);
    }
}

static void prepare_batch(void) {
    setsid();
    enter_directory();
    if (!outputs_open)
        open_outputs(0);
    umask(order_number("umask"));
    int input = open(order_text("stdin"), O_RDONLY | O_NOCTTY);
    if (input < 0)
        fail(FAULT_INPUT, "read", order_text("stdin"));
    move_descriptor(input, 0);
}

static _Noreturn void become_program(const struct client *client, bool is_unwatched) {
    char **argv = order_list("argv"), **environment = order_list("environment");
    const char *scratch = order_text("scratch");
    mode_t inherited = umask(077);
    if (scratch && !scratch_make(scratch, &shared->tmp_changed))
        fail(FAULT_HOST, "make the scratch directory", scratch);
    umask(inherited);
    if (!client->pid)
        prepare_batch();
    if (is_unwatched && !order_number("pauses") && tree_lease_left() <= 0) {
        shared->fault = FAULT_LOST;
        _exit(1);
    }
    set_limits();
    if (client->ignores_children)
        signal(SIGCHLD, SIG_IGN);
    sigprocmask(SIG_SETMASK, &client->blocked, NULL);
    hook_environment_note_lowered(environment, launcher_lowered);
    handover_exec(order_text("program"), argv, environment);
    fail(FAULT_PROGRAM, "run", order_text("program"));
}

/* A spare's steps are short, and a copy of its memory would be a tenth of their cost. It obeys no
   request while its child waits for a file, but the agent kills such a child after two seconds. */
static pid_t start_without_copy(const struct client *client) {
    outputs_open = false;
    pid_t pid = vfork();
    if (pid < 0)
        record_fail("fork", "the job");
    if (pid == 0)
        become_program(client, true);
    return pid;
}

pid_t start_program(const struct client *client) {
    if (shared) /* Only a step without a fault has a successor. */
        return start_without_copy(client);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t pid = shared == MAP_FAILED ? -1 : fork();
    if (pid < 0)
        record_fail("fork", "the job");
    if (pid == 0)
        become_program(client, false);
    return pid;
}

struct timespec start_tmp_changed(void) { return shared->tmp_changed; }

void start_collect_fault(void) {
    if (shared->fault && !record.fault) {
        record.fault = shared->fault;
        record.error_number = shared->error_number;
        memcpy(record.detail, shared->detail, sizeof record.detail);
    }
}
