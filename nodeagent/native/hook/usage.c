/* Counts what moved programs used as their ghosts' usage, so that `time` reports it.
 *
 * The trace has both that usage and who reaped whom. It is read only when a program asks. */
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/times.h>
#include <unistd.h>

#include "hook.h"
#include "trace_reader.h"

enum { ACCOUNTS = 256, MILLION = 1000000 };

/* What was used on nodes by or below a process that nobody has reaped yet. */
static struct account {
    int64_t pid, user, system, peak;
} accounts[ACCOUNTS];
static size_t count;
static off_t read_so_far;
static atomic_flag busy = ATOMIC_FLAG_INIT; /* Shells also ask in signal handlers. */

void usage_begin(void) { read_so_far = trace_length(hook_arming->trace); }

static struct account *find(int64_t pid) {
    for (size_t i = 0; i < count; i++)
        if (accounts[i].pid == pid) return &accounts[i];
    return NULL;
}

static void credit(int64_t pid, struct account amount) {
    struct account *account = find(pid);
    if (!account && count == ACCOUNTS) return;
    if (!account) *(account = &accounts[count++]) = (struct account){.pid = pid};
    account->user += amount.user;
    account->system += amount.system;
    if (amount.peak > account->peak) account->peak = amount.peak;
}

static void on_record(const struct trace_record *record) {
    const int64_t *fields = record->fields;
    if (record->kind == 'E')
        credit(record->pid, (struct account){0, fields[2], fields[3], fields[4]});
    struct account *reaped = record->kind == 'R' ? find(record->pid) : NULL;
    if (!reaped) return;
    struct account amount = *reaped;
    *reaped = accounts[--count];
    credit(fields[0], amount);
}

struct rusage usage_on_nodes(pid_t pid) {
    struct account account = {0};
    if (hook_arming && !atomic_flag_test_and_set(&busy)) {
        read_so_far = trace_read(hook_arming->trace, read_so_far, on_record);
        if (find(pid)) account = *find(pid);
        atomic_flag_clear(&busy);
    }
    return (struct rusage){.ru_utime = {account.user / MILLION, account.user % MILLION},
                           .ru_stime = {account.system / MILLION, account.system % MILLION},
                           .ru_maxrss = account.peak};
}

void usage_add(struct rusage *usage, const struct rusage *more) {
    timeradd(&usage->ru_utime, &more->ru_utime, &usage->ru_utime);
    timeradd(&usage->ru_stime, &more->ru_stime, &usage->ru_stime);
    if (more->ru_maxrss > usage->ru_maxrss) usage->ru_maxrss = more->ru_maxrss;
}

EXPORTED int getrusage(__rusage_who_t who, struct rusage *usage) {
    int result = (int)syscall(SYS_getrusage, who, usage);
    if (result < 0 || who != RUSAGE_CHILDREN) return result;
    struct rusage more = usage_on_nodes(getpid());
    usage_add(usage, &more);
    return result;
}

static clock_t ticks(struct timeval time) {
    return (time.tv_sec * MILLION + time.tv_usec) / (MILLION / sysconf(_SC_CLK_TCK));
}

EXPORTED clock_t times(struct tms *spent) {
    clock_t result = syscall(SYS_times, spent);
    if (!spent || result == -1) return result;
    struct rusage more = usage_on_nodes(getpid());
    spent->tms_cutime += ticks(more.ru_utime);
    spent->tms_cstime += ticks(more.ru_stime);
    return result;
}
