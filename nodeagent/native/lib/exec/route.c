#include "route.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "descendants.h"
#include "keeper_call.h"
#include "trace.h"
#include "decision.h"

struct mapping {
    void *start;
    size_t size;
};

struct workspace {
    struct decision decision;
    struct hook_environment hook;
    char *environment[];
};

/* A vfork child that succeeds leaves its mappings in the parent. It shares these variables with
 * the thread that it suspended, so that thread's next exec uses them again. */
static __thread __attribute__((tls_model("initial-exec"))) struct mapping work, shell_argv;

static void release(struct mapping *mapping) {
    struct mapping old = *mapping;
    mapping->start = NULL;
    if (old.start) munmap(old.start, old.size);
}

static void *reserve(struct mapping *mapping, size_t size) {
    if (mapping->start && mapping->size >= size) return mapping->start;
    release(mapping);
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *mapping = (struct mapping){start == MAP_FAILED ? NULL : start, size};
    return mapping->start;
}

static int start(struct route *route, const char *ghost, char *const environment[]) {
    if (route->start) return route->start(route, ghost, environment);
    syscall(SYS_execve, ghost ? ghost : route->path, route->argv, environment);
    return errno;
}

/* The user's own environment, in the workspace. Returns where more strings may go. */
static char *copy_environment(const struct route *route, struct workspace *space) {
    size_t count = vector_length(route->environment);
    for (size_t i = 0; i < count; i++) space->environment[i] = route->environment[i];
    space->environment[count] = NULL;
    char *text = (char *)(space->environment + count + HOOK_ENTRIES + 1);
    hook_environment_remove(route->hook, space->environment, &text);
    return text;
}

static int start_ghost_as(struct route *route, struct workspace *space, enum judged judged) {
    char ghost[HOOK_PATH_MAX], *text = copy_environment(route, space);
    stpcpy(stpcpy(ghost, route->hook->agent), "/bin/ghost");
    int error = executable_check(ghost);
    if (error) return error;
    hook_environment_add_program(route->hook, judged, space->decision.path, space->environment, &text);
    return start(route, ghost, space->environment);
}

static int start_ghost(struct route *route, struct workspace *space) {
    return start_ghost_as(route, space, space->decision.is_script ? JUDGED_SCRIPT : JUDGED);
}

/* A keeper has seen to its own program, and answers no call until that has made its exec. */
static bool needs_filter(const struct route *route, const struct decision *decision) {
    return decision->makes_own_calls && route->hook->keeper &&
           !(route->mode == ROUTE_STAY && getppid() == route->hook->keeper);
}

static int start_here(struct route *route, struct workspace *space) {
    if (route->mode == ROUTE_UNLESS_STAY) return 0;
    if (needs_filter(route, &space->decision)) {
        if (!route->spawns) keeper_filter_sockets(route->hook);
        else if (!start_ghost_as(route, space, JUDGED_TO_STAY)) return 0;
    }
    if (space->decision.hooked) {
        char *text = copy_environment(route, space);
        hook_environment_add_hook(route->hook, space->decision.judged, space->environment, &text);
        int error = start(route, NULL, space->environment);
        if (error != E2BIG) return error; /* It may fit without our entries. */
    }
    copy_environment(route, space);
    return start(route, NULL, space->environment);
}

static int start_traced(struct route *route, struct workspace *space) {
    static const char NO_GHOST[] = "its ghost could not be started";
    const char *trace = route->hook->trace;
    struct trace_start record = {trace_now(), getpid(), getppid(), route->hook->attempt,
                                 space->decision.file.resolved, space->decision.reason,
                                 route->argv};
    if (!route->spawns) trace_started(trace, &record);
    int error = space->decision.moves ? start_ghost(route, space) : start_here(route, space);
    if (error && space->decision.moves) {
        record.reason = NO_GHOST;
        if (!route->spawns) trace_stayed(trace, NO_GHOST);
        error = start_here(route, space);
    }
    if (error && !route->spawns) trace_failed(trace);
    if (!error && route->spawns) {
        record.parent = record.pid;
        record.pid = route->child;
        trace_started(trace, &record);
    }
    return error;
}

/* A debugger counts execs, and a ghost would add one. */
static bool is_debugged(void) {
    char status[512];
    int fd = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
    ssize_t length = read(fd, status, sizeof status);
    close(fd);
    return length < 0 || !memmem(status, (size_t)length, "TracerPid:\t0\n", 13);
}

static int start_in_parents_slot(const struct route *route, struct workspace *space) {
    struct route borrower = *route;
    borrower.hook = &space->hook;
    space->hook = *route->hook;
    hook_environment_set_lender(&space->hook, getpid());
    descendants_trace(route->hook, space->decision.file.resolved, route->argv, BORROWED_SLOT);
    int error = start_here(&borrower, space);
    trace_failed(route->hook->trace);
    return error;
}

/* A heavy child goes to a ghost, which traces it, unless it can have its parent's slot. */
static int start_descendant(struct route *route, struct workspace *space) {
    bool is_child = route->spawns || getpid() != route->hook->lender;
    if (!space->decision.moves || !is_child) return start_here(route, space);
    if (!route->start && route->mode == ROUTE_JUDGE && !space->decision.is_elastic &&
        descendants_borrow_slot(route->hook))
        return start_in_parents_slot(route, space);
    return is_debugged() || start_ghost(route, space) ? start_here(route, space) : 0;
}

int route_follow(struct route *route) {
    const struct hook_environment *hook = route->hook;
    struct workspace *space = NULL;
    /* Most of a PATH search ends here, before the cost of a mapping. */
    if (hook && (route->mode == ROUTE_DEFER || !access(route->path, F_OK) || errno != ENOENT)) {
        size_t entries = vector_length(route->environment) + HOOK_ENTRIES + 1;
        space = reserve(&work, sizeof *space + entries * sizeof(char *) +
                                   hook_environment_space(route->environment));
    }
    if (!space)
        return route->mode == ROUTE_UNLESS_STAY ? 0 : start(route, NULL, route->environment);
    bool traced = false;
    if (route->mode == ROUTE_DEFER) {
        space->decision.hooked = true;
        space->decision.makes_own_calls = false;
        space->decision.judged = JUDGED_NOT;
    } else {
        traced = !decision_make(&space->decision, hook, route->path, route->argv,
                                route->environment) &&
                 route->mode != ROUTE_STAY && hook->judged != JUDGED_THROUGH;
    }
    route->through_env = space->decision.judged == JUDGED_THROUGH;
    int error = !traced            ? start_here(route, space)
                : hook->is_descendant ? start_descendant(route, space)
                                   : start_traced(route, space);
    release(&work);
    return error;
}

static int try_place(const char *path, void *context) {
    struct route route = *(struct route *)context;
    route.path = path;
    int error = route_follow(&route);
    if (error != ENOEXEC) return error;
    size_t count = vector_length(route.argv);
    char **argv = reserve(&shell_argv, (count + 3) * sizeof *argv);
    if (!argv) return ENOMEM;
    route.path = argv[0] = "/bin/sh";
    argv[1] = (char *)path;
    for (size_t i = 1; i < count; i++) argv[i + 1] = route.argv[i];
    argv[count ? count + 1 : 2] = NULL;
    route.argv = argv;
    error = route_follow(&route);
    release(&shell_argv);
    return error;
}

int route_search(struct route *route, const char *search_path) {
    return executable_search(route->path, search_path, try_place, route);
}
