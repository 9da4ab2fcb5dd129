/* Runs before all else in a program: hides the hook, and judges the program if nobody has. */
#include "hook.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include "executable.h"
#include "keeper_call.h"
#include "output.h"
#include "route.h"

const struct hook_environment *active_hook;

static struct hook_environment hook;

void hook_set_lowered(int lowered) { hook_environment_set_lowered(&hook, lowered); }

static void conceal(char **environment) {
    char *text = mmap(NULL, hook_environment_space(environment), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (text != MAP_FAILED) hook_environment_remove(&hook, environment, &text);
}

/* For a script, the kernel has put the interpreter and its option before the script's path. */
static char **script_argv(char **argv, const char *path) {
    char head[2] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool is_script = fd >= 0 && read(fd, head, 2) == 2 && !memcmp(head, "#!", 2);
    if (fd >= 0) close(fd);
    for (char **word = argv; is_script && *word; word++)
        if (!strcmp(*word, path)) return word;
    return argv;
}

static void judge_self(char **argv, char **environment) {
    const char *path = (const char *)getauxval(AT_EXECFN);
    /* With no base, this is `ld.so OPTIONS PROGRAM`, and the options are no longer known. */
    if (!path || !getauxval(AT_BASE)) return;
    char **own_argv = script_argv(argv, path);
    struct route route = {.hook = &hook, .path = path, .argv = own_argv,
                          .environment = environment, .mode = ROUTE_UNLESS_STAY};
    route_follow(&route);
    if (route.through_env) hook.judged = JUDGED_THROUGH;
}

static void find_next_functions(void) {
    extern __attribute__((visibility("hidden"))) struct next_function __start_next_functions[], __stop_next_functions[];
    for (struct next_function *next = __start_next_functions; next < __stop_next_functions; next++)
        next->found = dlsym(RTLD_NEXT, next->name);
}

/* libc has not set `environ` yet, but will point it at this very array. */
__attribute__((constructor)) static void enter(int argc, char **argv, char **environment) {
    if (!hook_environment_read(&hook, environment)) return;
    int saved = errno;
    active_hook = &hook;
    conceal(environment);
    if (hook.judged == JUDGED_NOT) judge_self(argv, environment);
    if (argc > 0) lend_cpu_count(argv, environment);
    if (__tsan_init) find_next_functions();
    if (hook.keeper) output_note_process(), pthread_atfork(NULL, NULL, output_note_process);
    if (hook.keeper && executable_is_running_go()) keeper_filter_sockets(&hook);
    usage_recall();
    errno = saved;
}
