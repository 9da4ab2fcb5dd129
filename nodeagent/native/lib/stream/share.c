#include "share.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "channel.h"
#include "executable.h"

#define DEVICES "CUDA_VISIBLE_DEVICES"
#define THREADS "OMP_NUM_THREADS"

static void set(struct share *share, char *entry) {
    char **old = share->environment;
    size_t count = vector_length(old), name = strcspn(entry, "=") + 1, at = 0;
    char **copy = share->environment = reallocate(NULL, (count + 2) * sizeof *copy);
    memcpy(copy, old, count * sizeof *copy);
    copy[count] = copy[count + 1] = NULL;
    while (copy[at] && strncmp(copy[at], entry, name) != 0)
        at++;
    copy[at] = entry;
}

static bool is_static(const char *path) {
    static struct executable file;
    return !executable_inspect(&file, path) && file.format == FORMAT_STATIC;
}

/* A driver takes the variable for the user's word, so it is the last means of telling a program. */
static void give_cores(struct share *share, char *entry) {
    int cores = atoi(entry + sizeof THREADS);
    cpu_set_t allowed;
    bool is_confined = !sched_getaffinity(0, sizeof allowed, &allowed) && CPU_COUNT(&allowed) <= cores;
    if (share->hook)
        hook_environment_set_cores(share->hook, cores);
    if (environment_value(share->environment, THREADS))
        return;
    if (share->by_hand || !(is_confined || (share->hook && !is_static(share->path))))
        set(share, entry);
}

/* The script counts from 0 among the GPUs that it has, as on a laptop. NULL if it wants others. */
static char *chosen_devices(const char *wanted, const char *granted) {
    char *entry = reallocate(NULL, sizeof DEVICES + 1 + strlen(wanted) * (strlen(granted) + 1));
    char *end = stpcpy(entry, DEVICES "=");
    for (char *rest;; wanted = rest + 1) {
        long index = strtol(wanted, &rest, 10);
        const char *name = *granted && rest > wanted && index >= 0 ? granted : NULL;
        while (name && index-- > 0)
            name = strchr(name, ',') ? strchr(name, ',') + 1 : NULL;
        if (!name || (*rest && *rest != ','))
            return free(entry), NULL;
        end = mempcpy(end, name, strcspn(name, ","));
        *end++ = *rest;
        if (!*rest)
            return entry;
    }
}

static void give_devices(struct share *share, char *entry) {
    const char *granted = entry + sizeof DEVICES;
    const char *wanted = environment_value(share->environment, DEVICES);
    if (wanted && (!*wanted || *wanted == '-' || !strcmp(wanted, granted)))
        return;
    char *chosen = wanted ? chosen_devices(wanted, granted) : NULL;
    set(share, chosen ?: entry);
    if (wanted && !chosen &&
        asprintf(&share->warning,
                 DEVICES "=%.64s names a GPU that it was not granted, so it gets \"%s\"; "
                 "ask for more, as with --gpus or a need rule", wanted, granted) < 0)
        share->warning = NULL;
}

void share_apply(struct share *share, char **variables) {
    for (; variables && *variables; variables++)
        if (!strncmp(*variables, DEVICES "=", sizeof DEVICES))
            give_devices(share, *variables);
        else if (!strncmp(*variables, THREADS "=", sizeof THREADS))
            give_cores(share, *variables);
}
