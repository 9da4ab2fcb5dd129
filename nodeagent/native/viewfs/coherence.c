/* Decides when what is remembered may be used, and takes back what the kernel was given.

   viewfs.h has the rules. A doubt is a message from another host that has reached a program here.
   It is settled by the reply to any request that was made after it. */
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "viewfs.h"

/* The kernel counts a lease in ticks, and from the time when the asking thread runs again. */
static const double LEASE_SECONDS = 0.02, LEASE_MARGIN_SECONDS = 0.02;
static const double SOCKET_LOOK_SECONDS = 0.01, SOCKET_MEMORY_SECONDS = 2;
static const double BURST_SECONDS = 0.002;
enum { LOOKUPS_BEFORE_LEASE = 8, LOOKS_KEPT = 64, MISSES_BEFORE_LEASE = 3, MISSING_NAMES_KEPT = 32 };

/* A keeper that waits for a flush cannot look after its program, so it is let go in an outage. */
static const double FLUSH_SECONDS = 0.5;

struct view_state *shared;
static int shared_fd;
static uint64_t settled;
static unsigned drops_running, unanswered_changes, flushes_running;
static struct parked *awaiting_drops, *dispatched_after_drops, *flushes;
static double flushes_end;

void coherence_begin(void) {
    shared_fd = memfd_create("view_state", MFD_CLOEXEC);
    if (shared_fd < 0 || ftruncate(shared_fd, sizeof *shared) < 0 ||
        (shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, shared_fd, 0)) ==
            MAP_FAILED)
        err(1, "cannot make shared memory");
    shared->identity = table_hash(getpid(), &(double){seconds_now()}, sizeof(double));
}

void count_change(int step) {
    unanswered_changes += step;
    shared->unflushed += step;
}

void coherence_confirm(uint64_t doubts_then) {
    settled = doubts_then > settled ? doubts_then : settled;
}

/* A question about a file of this view would never be answered. So the descriptor is first pinned
   with O_PATH, which asks nothing, and only a socket is asked for its protocol. */
static bool is_network_socket(int descriptors, const char *number) {
    char text[16], path[32];
    if (readlinkat(descriptors, number, text, sizeof text) < 7 || memcmp(text, "socket:", 7) != 0)
        return false;
    int fd = openat(descriptors, number, O_PATH | O_CLOEXEC);
    sprintf(path, "/proc/self/fd/%d", fd);
    bool found = readlink(path, text, sizeof text) > 7 && memcmp(text, "socket:", 7) == 0 &&
                 getxattr(path, "system.sockprotoname", text, sizeof text) > 3 &&
                 (memcmp(text, "TCP", 3) == 0 || memcmp(text, "UDP", 3) == 0);
    close(fd);
    return found;
}

static bool has_network_socket(int pid) {
    char path[32];
    bool found = false;
    sprintf(path, "/proc/%d/fd", pid);
    DIR *descriptors = opendir(path);
    for (struct dirent *entry; descriptors && !found && (entry = readdir(descriptors));)
        found = is_network_socket(dirfd(descriptors), entry->d_name);
    if (descriptors)
        closedir(descriptors);
    return found;
}

/* Programs that have connections of their own, as with MPI or Dask, tell each other of changes by a
   way that nobody reports. While one is about, every question about their files is in doubt. */
static bool may_hear_by_network(int pid, bool looks_afresh) {
    static double until;
    static struct {
        int pid;
        double next;
    } looks[LOOKS_KEPT];
    double now = seconds_now();
    typeof(*looks) *look = &looks[pid % LOOKS_KEPT];
    looks_afresh |= look->pid != pid || now > look->next;
    if (now > until - SOCKET_MEMORY_SECONDS / 2 && looks_afresh) {
        until = has_network_socket(pid) ? now + SOCKET_MEMORY_SECONDS : until;
        look->pid = pid;
        look->next = now + SOCKET_LOOK_SECONDS + 10 * (seconds_now() - now);
    }
    return now < until;
}

/* Sums those columns, a bit for each, of a protocol's second line. The first has their names. */
static uint64_t sum_columns(const char *text, const char *protocol, unsigned columns) {
    char *at = strstr(text, protocol);
    uint64_t sum = 0;
    if (at && (at = strstr(at + 1, protocol)))
        for (at += strlen(protocol); columns; columns >>= 1)
            sum += strtoull(at, &at, 10) * (columns & 1);
    return sum;
}

/* A connection may have come and gone between two looks at a process. This host's counts show it. */
uint64_t coherence_count_messages(int pid) {
    enum { OPENED_OR_ACCEPTED = 1 << 4 | 1 << 5, DATAGRAMS_READ = 1 << 0 };
    static int counts = -1;
    static uint64_t before;
    char text[4096];
    counts = counts < 0 ? open("/proc/net/snmp", O_RDONLY | O_CLOEXEC) : counts;
    ssize_t length = pread(counts, text, sizeof text - 1, 0);
    text[length > 0 ? length : 0] = 0;
    uint64_t now = sum_columns(text, "\nTcp:", OPENED_OR_ACCEPTED) +
                   sum_columns(text, "\nUdp:", DATAGRAMS_READ);
    bool may_hear = may_hear_by_network(pid, now != before);
    before = now;
    return length <= 0 || may_hear ? 0 : 1 + now + shared->doubts;
}

static void dispatch_again(struct call *call, const struct answer *answer) {
    (void)answer;
    kernel_dispatch(&call->operation);
}

static void after_sync(const struct operation *operation, continuation *then) {
    ask(operation, NULL, (struct view_request){.type = REQUEST_SYNC}, NULL, 0, then);
}

bool coherence_allows(const struct operation *operation, bool is_volatile) {
    if (operation->is_confirmed ||
        (settled == shared->doubts &&
         !(is_volatile && may_hear_by_network(operation->header.pid, false))))
        return true;
    after_sync(operation, dispatch_again);
    return false;
}

static uint32_t lease(double *until) {
    if (settled != shared->doubts)
        return 0;
    *until = seconds_now() + LEASE_SECONDS + LEASE_MARGIN_SECONDS;
    shared->leased_until = *until * 1e9;
    return settled == shared->doubts ? LEASE_SECONDS * 1e9 : 0;
}

/* A directory that is hardly used is often one that the script is about to remove. */
uint32_t lease_name(struct node *node) {
    bool is_worthwhile = S_ISDIR(node->attributes.mode) && node->lookups > LOOKUPS_BEFORE_LEASE;
    return is_worthwhile && node->entry && node->entry->is_fresh ? lease(&node->name_leased_until)
                                                                 : 0;
}

/* A notice about an inode that the kernel has yet to set up would be lost. */
uint32_t lease_attributes(struct node *node) {
    bool may = node->is_fresh && node->lookups && !node->unanswered_writes;
    return may ? lease(&node->attributes_leased_until) : 0;
}

static void sleep_until(double time) {
    for (double left; time && (left = time - seconds_now()) > 0;)
        usleep(left * 1e6 + 1);
}

void await_name_lease(const struct node *node) { sleep_until(node->name_leased_until); }

static struct missing_name {
    const struct node *directory;
    uint64_t hash;
    unsigned lookups;
    double since, leased_until;
} missing_names[MISSING_NAMES_KEPT];

static uint64_t hash_of(const struct node *directory, const char *name) {
    return table_hash((uintptr_t)directory, name, strlen(name));
}

/* A search through a list of directories misses the same name many times in a row. One who waits
   for a name, and sleeps in between, gets no lease. */
uint32_t lease_missing_name(const struct operation *lookup) {
    uint64_t hash = hash_of(lookup->node, lookup->body);
    struct missing_name *name = &missing_names[hash % MISSING_NAMES_KEPT];
    double now = seconds_now();
    if (name->hash != hash || name->directory != lookup->node) {
        if (now < name->leased_until)
            return 0;
        *name = (struct missing_name){lookup->node, hash, .since = now};
    }
    name->lookups = now < name->since + BURST_SECONDS ? name->lookups + 1 : 1;
    name->since = name->lookups == 1 ? now : name->since;
    bool may = name->lookups >= MISSES_BEFORE_LEASE && !may_hear_by_network(lookup->header.pid, true);
    return may ? lease(&name->leased_until) : 0;
}

void end_missing_name_lease(const struct node *directory, const char *name, bool is_own) {
    uint64_t hash = name ? hash_of(directory, name) : 0;
    for (struct missing_name *each = missing_names; each < missing_names + MISSING_NAMES_KEPT; each++) {
        if (each->directory == directory && (!name || each->hash == hash)) {
            sleep_until(is_own ? 0 : each->leased_until);
            *each = (struct missing_name){0};
        }
    }
}

void drop_attributes(struct node *node) {
    if (node->attributes_leased_until && node->lookups)
        kernel_invalidate(kernel_id(node), false);
    node->attributes_leased_until = 0;
}

struct drop {
    struct task task;
    struct node *node;
    uint64_t id;
};

static void run_drop(struct task *task) { kernel_invalidate(((struct drop *)task)->id, true); }

static void reply_done(const struct operation *operation) {
    if (operation->header.opcode == FUSE_GETXATTR)
        reply(operation, &(struct fuse_getxattr_out){0}, sizeof(struct fuse_getxattr_out));
    else if (operation->header.opcode == FUSE_IOCTL)
        reply(operation, &(struct fuse_ioctl_out){0}, sizeof(struct fuse_ioctl_out));
    else
        reply_error(operation, 0);
}

static void finish_drop(struct task *task) {
    node_let_go(((struct drop *)task)->node);
    free(task);
    if (--drops_running)
        return;
    resume_all(&awaiting_drops, reply_done);
    resume_all(&dispatched_after_drops, kernel_dispatch);
}

/* The kernel waits for the reads and writes of those pages, which this thread must go on serving.
 */
void drop_pages(struct node *node) {
    node->edition++;
    node->paged_version = 0;
    if (!node->has_pages)
        return;
    struct drop *drop = allocate(sizeof *drop);
    *drop = (struct drop){{run_drop, finish_drop, 0}, node, kernel_id(node)};
    if (!background_start(&drop->task))
        errx(1, "cannot start a thread, and would show files that are out of date");
    node->has_pages = false;
    node->holds++;
    drops_running++;
}

void dispatch_after_drops(const struct operation *operation) {
    if (drops_running)
        park(&dispatched_after_drops, operation);
    else
        kernel_dispatch(operation);
}

void reply_after_drops(const struct operation *operation) {
    if (drops_running)
        park(&awaiting_drops, operation);
    else
        reply_done(operation);
}

static void finish_refresh(struct call *call, const struct answer *answer) {
    (void)answer;
    reply_after_drops(&call->operation);
}

/* Unless the kernel could answer a program by itself, the round trip waits until it is needed. */
static void refresh(const struct operation *operation) {
    shared->doubts++;
    if (shared->open_files || seconds_now() * 1e9 < shared->leased_until)
        ask(operation, NULL, (struct view_request){.type = REQUEST_SYNC, .flags = true}, NULL, 0,
            finish_refresh);
    else
        reply_after_drops(operation);
}

/* The kernel ignores a second reply. */
static void reply_try_again(const struct operation *operation) { reply_error(operation, EAGAIN); }

static void end_flush(const struct operation *operation) {
    reply_done(operation);
    if (--flushes_running == 0)
        resume_all(&flushes, reply_done);
}

static void finish_flush(struct call *call, const struct answer *answer) {
    (void)answer;
    end_flush(&call->operation);
}

static void flush(const struct operation *operation) {
    if (!operation->is_written_back) {
        flushes_end = flushes ? flushes_end : seconds_now() + FLUSH_SECONDS;
        flushes_running++;
        park(&flushes, operation);
    }
    if (!mappings_are_written_back(operation, true))
        return;
    if (unanswered_changes)
        after_sync(operation, finish_flush);
    else
        end_flush(operation);
}

void coherence_check(void) {
    if (flushes && seconds_now() >= flushes_end)
        resume_all(&flushes, reply_try_again);
    if (flushes)
        wake_by(flushes_end);
}

static void reply_failure(const struct operation *operation, size_t room) {
    if (unanswered_changes && !operation->is_confirmed)
        return after_sync(operation, dispatch_again);
    char *text = failure_take(operation->header.pid);
    reply(operation, text, text ? smaller(strlen(text), room) : 0);
    free(text);
}

static void reply_state(const struct operation *operation, size_t room) {
    char answer[64];
    char *path = mempcpy(answer, &shared->identity, sizeof shared->identity);
    size_t length = path - answer + sprintf(path, "/proc/%d/fd/%d", getpid(), shared_fd);
    reply(operation, answer, smaller(length, room));
}

void on_control(const struct operation *operation) {
    const struct fuse_getxattr_in *asked = operation->body;
    const char *name = (const char *)(asked + 1);
    if (strcmp(name, VIEW_REFRESH) == 0 && !asked->size)
        refresh(operation);
    else if (strcmp(name, VIEW_FLUSH) == 0 && !asked->size)
        flush(operation);
    else if (strcmp(name, VIEW_CHECK_PIPE) == 0)
        pipes_check_caller(operation);
    else if (strcmp(name, VIEW_FAILURE) == 0 && asked->size)
        reply_failure(operation, asked->size);
    else if (strcmp(name, VIEW_STATE) == 0 && asked->size)
        reply_state(operation, asked->size);
    else if (strcmp(name, VIEW_WAITED) == 0 && asked->size == sizeof(double))
        reply(operation, &(double){server_waited()}, sizeof(double));
    else
        reply_error(operation, ENODATA);
}
