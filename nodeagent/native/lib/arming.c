#include "arming.h"

#include <limits.h>
#include <string.h>

#define HOOK "BPSPOOL_HOOK"
#define PROGRAM "BPSPOOL_GHOST"
#define PRELOAD "LD_PRELOAD"
#define ASAN "ASAN_OPTIONS"
/* Without this, an ASan program aborts when any library is loaded before its runtime. */
#define ANY_LINK_ORDER "verify_asan_link_order=0"

size_t vector_length(char *const *vector) {
    size_t length = 0;
    while (vector && vector[length]) length++;
    return length;
}

static const char *after(const char *text, const char *prefix) {
    while (*prefix)
        if (*text++ != *prefix++) return NULL;
    return text;
}

static const char *value_of(const char *entry, const char *name) {
    const char *rest = after(entry, name);
    return rest && *rest == '=' ? rest + 1 : NULL;
}

/* The dynamic linker obeys the last of several entries with one name. */
static char **last_entry(char *const *environment, const char *name) {
    char *const *found = NULL;
    for (; environment && *environment; environment++)
        if (value_of(*environment, name)) found = environment;
    return (char **)found;
}

const char *environment_value(char *const *environment, const char *name) {
    for (const char *value; environment && *environment; environment++)
        if ((value = value_of(*environment, name))) return value;
    return NULL;
}

static bool take_field(const char **rest, char end, char *field, size_t size) {
    size_t length = 0;
    for (; **rest != end; ++*rest) {
        if (!**rest || length + 1 == size) return false;
        field[length++] = **rest;
    }
    field[length] = '\0';
    ++*rest;
    return true;
}

static int number_in(const char *field) {
    int number = 0;
    for (; *field >= '0' && *field <= '9'; field++) number = number * 10 + (*field - '0');
    return number;
}

/* Under a keeper, the table and the trace are in the brood's folder. */
static bool place_brood(struct arming *arming, const char *table, const char *keeper) {
    if (strlen(arming->agent) + strlen(arming->attempt) + 64 > sizeof arming->brood) return false;
    stpcpy(stpcpy(stpcpy(arming->brood, arming->agent), "/broods/"), arming->attempt);
    if (!number_in(keeper)) return true;
    stpcpy(stpcpy(stpcpy(arming->table, arming->brood), "/"), table);
    stpcpy(stpcpy(stpcpy(arming->trace, arming->brood), "/trace-"), keeper);
    return true;
}

void arming_set_elder(struct arming *arming, int pid) {
    char *digits = arming->fields + strlen("2:");
    arming->elder = pid;
    for (int i = ARMING_ELDER_DIGITS; i--; pid /= 10) digits[i] = (char)('0' + pid % 10);
}

bool arming_read(struct arming *arming, char *const *environment) {
    char **entry = last_entry(environment, HOOK);
    if (!entry) return false;
    const char *rest = value_of(*entry, HOOK);
    char judged[2], moves[2], slots[10], table[33], job[24];
    if (!take_field(&rest, ':', judged, sizeof judged) || strlen(rest) >= sizeof arming->fields)
        return false;
    stpcpy(arming->fields, rest);
    const char *attempt = arming->attempt;
    char elder[ARMING_ELDER_DIGITS + 1] = "", keeper[10] = "";
    if (!take_field(&rest, ':', moves, sizeof moves)) return false;
    arming->in_brood = moves[0] == '2';
    if (arming->in_brood && !(take_field(&rest, ':', elder, sizeof elder) &&
                              take_field(&rest, ':', keeper, sizeof keeper)))
        return false;
    if (!take_field(&rest, ':', slots, sizeof slots) ||
        !take_field(&rest, ':', arming->attempt, sizeof arming->attempt) ||
        !take_field(&rest, ':', table, sizeof table) ||
        !take_field(&rest, ':', arming->hook, sizeof arming->hook) ||
        !take_field(&rest, '\0', arming->agent, sizeof arming->agent - 64) ||
        !take_field(&attempt, '.', job, sizeof job))
        return false;
    arming->judged = (enum judged)judged[0];
    arming->moves = moves[0] == '1' || arming->in_brood;
    arming->elder = number_in(elder);
    arming->slots = number_in(slots);
    stpcpy(stpcpy(stpcpy(arming->table, arming->agent), "/rules/"), table);
    stpcpy(stpcpy(stpcpy(arming->trace, arming->agent), "/traces/"), job);
    return arming->hook[0] && (!arming->in_brood || place_brood(arming, table, keeper));
}

const char *arming_program(char *const *environment) {
    return environment_value(environment, PROGRAM);
}

size_t arming_space(char *const *environment) {
    size_t space = PATH_MAX + 4 * ARMING_PATH_MAX;
    for (; environment && *environment; environment++)
        if (value_of(*environment, PRELOAD) || value_of(*environment, ASAN))
            space += 2 * strlen(*environment) + 2;
    return space;
}

/* The entry without one item of its list, or NULL if there was no other. The old string is left
 * whole: ASan reads it later, through /proc/self/environ. */
static char *without_item(char *entry, const char *value, const char *item, char **text) {
    const char *start = NULL, *end = NULL;
    for (const char *at = value, *rest; *at; at++)
        if ((at == value || at[-1] == ':' || at[-1] == ' ') && (rest = after(at, item)) &&
            (!*rest || *rest == ':' || *rest == ' '))
            start = at, end = rest;
    if (!start) return entry;
    if (start == value && !*end) return NULL;
    if (start == value) end++;
    else start--;
    char *shorter = *text;
    *text = stpcpy(mempcpy(shorter, entry, start - entry), end) + 1;
    return shorter;
}

void arming_remove(const struct arming *arming, char **environment, char **text) {
    bool armed = last_entry(environment, HOOK), ghost = last_entry(environment, PROGRAM);
    /* A user may have the same ASan option; it is ours only beside our library. */
    const char *preload = environment_value(environment, PRELOAD);
    bool hooked = armed && !ghost && preload && strstr(preload, arming->hook);
    char **kept = environment;
    for (; *environment; environment++) {
        char *entry = *environment;
        const char *value;
        if (value_of(entry, HOOK) || value_of(entry, PROGRAM)) entry = NULL;
        else if ((value = value_of(entry, "PARALLEL_CPUINFO")) && after(value, ARMING_LENT))
            entry = NULL;
        else if ((value = value_of(entry, PRELOAD)))
            entry = without_item(entry, value, arming->hook, text);
        else if (hooked && (value = value_of(entry, ASAN)))
            entry = without_item(entry, value, ANY_LINK_ORDER, text);
        if (entry) *kept++ = entry;
    }
    while (kept < environment) *kept++ = NULL;
}

static void add_entry(char **environment, char *entry) {
    environment += vector_length(environment);
    environment[0] = entry;
    environment[1] = NULL;
}

/* Our library comes last, so that a user's own wrappers of exec run first and then call ours. */
static void add_item(char **environment, const char *name, const char *item, char **text) {
    char **old = last_entry(environment, name), *entry = *text;
    char *end = old ? stpcpy(stpcpy(entry, *old), ":") : stpcpy(stpcpy(entry, name), "=");
    *text = stpcpy(end, item) + 1;
    if (old) *old = entry;
    else add_entry(environment, entry);
}

static void add_arming(const struct arming *arming, enum judged judged, char **environment,
                       char **text) {
    char *end = stpcpy(*text, HOOK "=");
    *end++ = (char)judged;
    *end++ = ':';
    add_entry(environment, *text);
    *text = stpcpy(end, arming->fields) + 1;
}

void arming_add_hook(const struct arming *arming, enum judged judged, char **environment,
                     char **text) {
    add_item(environment, PRELOAD, arming->hook, text);
    add_item(environment, ASAN, ANY_LINK_ORDER, text);
    add_arming(arming, judged, environment, text);
}

void arming_add_program(const struct arming *arming, const char *path, char **environment,
                        char **text) {
    add_item(environment, PROGRAM, path, text);
    add_arming(arming, JUDGED, environment, text);
}
