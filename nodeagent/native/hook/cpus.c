/* Makes the programs that scripts ask for a number of CPUs answer with the job's slots. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "executable.h"
#include "hook.h"

extern long __sysconf(int name);

static bool is_getconf;

static void lend(char **environment, char *entry) {
    environment[vector_length(environment)] = entry;
}

/* nproc prefers this variable to the CPUs that it sees, and still applies --ignore. */
static void lend_to_nproc(char **environment) {
    static char entry[32];
    if (environment_value(environment, "OMP_NUM_THREADS")) return;
    snprintf(entry, sizeof entry, "OMP_NUM_THREADS=%d", hook_arming->slots);
    lend(environment, entry);
}

/* GNU parallel reads this variable in place of /proc/cpuinfo, so -j+1 and -j50% follow too. */
static void lend_to_parallel(char **environment) {
    static const char START[] = "PARALLEL_CPUINFO=" ARMING_LENT, CPU[] = "processor:0\n";
    if (environment_value(environment, "PARALLEL_CPUINFO")) return;
    char *entry = mmap(NULL, sizeof START + (size_t)hook_arming->slots * sizeof CPU,
                       PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (entry == MAP_FAILED) return;
    char *end = stpcpy(entry, START);
    for (int slot = 0; slot < hook_arming->slots; slot++) end = stpcpy(end, CPU);
    lend(environment, entry);
}

void lend_cpu_count(char *const argv[], char **environment) {
    if (hook_arming->slots < 1) return;
    const char *name = base_name(argv[0]);
    const char *script = argv[1] && !strncmp(name, "perl", 4) ? base_name(argv[1]) : "";
    is_getconf = !strcmp(name, "getconf");
    if (!strcmp(name, "nproc")) lend_to_nproc(environment);
    if (!strcmp(script, "parallel") || !strcmp(script, "sem")) lend_to_parallel(environment);
}

/* Other programs get the truth: they ask in order to start threads on this host. Allocators call
 * this while they start, so it cannot use dlsym. */
EXPORTED long sysconf(int name) {
    return is_getconf && name == _SC_NPROCESSORS_ONLN ? hook_arming->slots : __sysconf(name);
}
