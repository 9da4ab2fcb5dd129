/* Makes the programs that scripts ask for a number of CPUs answer with the job's slots. The rule
 * table says which programs those are, and how each of them can be told. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "executable.h"
#include "hook.h"
#include "rule_table.h"

extern long __sysconf(int name);

static bool sysconf_gives_slots;

/* Adds NAME= with room for a value of this size, and returns where that goes. The user's own
 * variable wins, and then this returns NULL. */
static char *add_variable(char **environment, const char *name, size_t size) {
    if (environment_value(environment, name)) return NULL;
    char *entry = mmap(NULL, strlen(name) + size + 2, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (entry == MAP_FAILED) return NULL;
    environment[vector_length(environment)] = entry;
    return stpcpy(stpcpy(entry, name), "=");
}

static void add_number(char **environment, const char *name) {
    enum { DIGITS = 16 };
    char *value = add_variable(environment, name, DIGITS);
    if (value) snprintf(value, DIGITS, "%d", active_hook->slots);
}

static void add_cpuinfo(char **environment, const char *name) {
    static const char CPU[] = "processor:0\n";
    size_t size = sizeof HOOK_LENT + (size_t)active_hook->slots * sizeof CPU;
    char *end = add_variable(environment, name, size);
    if (!end) return;
    end = stpcpy(end, HOOK_LENT);
    for (int slot = 0; slot < active_hook->slots; slot++) end = stpcpy(end, CPU);
}

/* Below a script that has had to move, the hook has the job's slots, as it has on the master. */
static int job_slots(char **environment) {
    return atoi(environment_value(environment, "BPSPOOL_SLOTS") ?: "0");
}

static char *add_base_name(char *end, const char *path) {
    return mempcpy(end, base_name(path), strnlen(base_name(path), NAME_MAX));
}

void lend_cpu_count(char *const argv[], char **environment) {
    struct table table;
    if (active_hook->slots < 1 || !table_open(&table, active_hook->table)) return;
    char command[2 * NAME_MAX + 2], *end = add_base_name(command, argv[0]);
    *end++ = '/';
    *add_base_name(end, argv[1] ? argv[1] : "") = '\0';

    const char *variable, *name = base_name(argv[0]);
    if (table_match(&table, TABLE_LIMITS_TIME, name))
        clocks_follow_timeout();
    else if (table_match(&table, TABLE_PAUSES, name))
        clocks_follow_sleep();
    else if (active_hook->is_descendant && active_hook->slots != job_slots(environment))
        sysconf_gives_slots = false; /* It has a number of cores, which cores.c tells. */
    else if ((variable = table_match(&table, TABLE_READS_CPU_NUMBER, command)))
        add_number(environment, variable);
    else if ((variable = table_match(&table, TABLE_READS_CPUINFO, command)))
        add_cpuinfo(environment, variable);
    else
        sysconf_gives_slots = table_match(&table, TABLE_CALLS_SYSCONF, command);
    table_close(&table);
}

/* Other programs ask in order to start threads on this host, and get its cores or their own.
 * Allocators call this while they start, so it cannot use dlsym. */
EXPORTED long sysconf(int name) {
    if (name != _SC_NPROCESSORS_ONLN) return __sysconf(name);
    return sysconf_gives_slots ? active_hook->slots : cores_online();
}
