#include "hook_environment.h"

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

/* Under a keeper, the table and the trace are in the descendants' folder. */
static void place_files(struct hook_environment *hook, const char *table, const char *keeper) {
    if (!number_in(keeper)) return;
    stpcpy(stpcpy(stpcpy(hook->table, hook->folder), "/"), table);
    stpcpy(stpcpy(stpcpy(hook->trace, hook->folder), "/trace-"), keeper);
}

static void put_lowered(char *moves, int lowered) {
    if (strcspn(moves, ":") != 3) return;
    moves[1] = (char)('0' + lowered / 10);
    moves[2] = (char)('0' + lowered % 10);
}

void hook_environment_set_lowered(struct hook_environment *hook, int lowered) {
    put_lowered(hook->fields, hook->lowered = lowered);
}

void hook_environment_note_lowered(char *const *environment, int lowered) {
    char **entry = last_entry(environment, HOOK);
    char *judged_end = entry ? strchr(*entry, ':') : NULL;
    if (judged_end) put_lowered(judged_end + 1, lowered);
}

void hook_environment_set_lender(struct hook_environment *hook, int pid) {
    char *digits = hook->fields + strlen("2:");
    hook->lender = pid;
    for (int i = HOOK_PID_DIGITS; i--; pid /= 10) digits[i] = (char)('0' + pid % 10);
}

void hook_environment_set_cores(struct hook_environment *hook, int cores) {
    char *digits = hook->fields;
    for (int field = 0; field < 3; field++) digits = strchr(digits, ':') + 1;
    hook->slots = cores;
    for (size_t i = strcspn(digits, ":"); i--; cores /= 10) digits[i] = (char)('0' + cores % 10);
}

bool hook_environment_read(struct hook_environment *hook, char *const *environment) {
    char **entry = last_entry(environment, HOOK);
    if (!entry) return false;
    const char *rest = value_of(*entry, HOOK);
    char judged[2], moves[4], slots[10], table[33], job[24];
    if (!take_field(&rest, ':', judged, sizeof judged) || strlen(rest) >= sizeof hook->fields)
        return false;
    stpcpy(hook->fields, rest);
    const char *attempt = hook->attempt;
    char lender[HOOK_PID_DIGITS + 1] = "", keeper[10] = "";
    if (!take_field(&rest, ':', moves, sizeof moves)) return false;
    hook->is_descendant = moves[0] >= '2';
    if (hook->is_descendant && !(take_field(&rest, ':', lender, sizeof lender) &&
                              take_field(&rest, ':', keeper, sizeof keeper)))
        return false;
    if (!take_field(&rest, ':', slots, sizeof slots) ||
        !take_field(&rest, ':', hook->attempt, sizeof hook->attempt) ||
        !take_field(&rest, ':', table, sizeof table) ||
        !take_field(&rest, ':', hook->library, sizeof hook->library) ||
        !take_field(&rest, '\0', hook->agent, sizeof hook->agent - 64) ||
        !take_field(&attempt, '.', job, sizeof job))
        return false;
    hook->judged = (enum judged)judged[0];
    hook->moves = moves[0] == '1' || moves[0] == '2';
    hook->lowered = moves[0] ? number_in(moves + 1) : 0;
    hook->lender = number_in(lender);
    hook->keeper = number_in(keeper);
    hook->slots = number_in(slots);
    stpcpy(stpcpy(stpcpy(hook->table, hook->agent), "/rules/"), table);
    stpcpy(stpcpy(stpcpy(hook->trace, hook->agent), "/traces/"), job);
    if (strlen(hook->agent) + strlen(hook->attempt) + 64 > HOOK_PATH_MAX) return false;
    stpcpy(stpcpy(stpcpy(hook->scoreboard, hook->agent), "/scoreboards/"), hook->attempt);
    stpcpy(stpcpy(stpcpy(hook->folder, hook->agent), "/descendants/"), hook->attempt);
    if (hook->is_descendant) place_files(hook, table, keeper);
    return hook->library[0];
}

const char *hook_environment_program(char *const *environment) {
    return environment_value(environment, PROGRAM);
}

size_t hook_environment_space(char *const *environment) {
    size_t space = PATH_MAX + 4 * HOOK_PATH_MAX;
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

void hook_environment_remove(const struct hook_environment *hook, char **environment, char **text) {
    bool has_hook = last_entry(environment, HOOK), ghost = last_entry(environment, PROGRAM);
    /* A user may have the same ASan option; it is ours only beside our library. */
    const char *preload = environment_value(environment, PRELOAD);
    bool hooked = has_hook && !ghost && preload && strstr(preload, hook->library);
    char **kept = environment;
    for (; *environment; environment++) {
        char *entry = *environment;
        const char *value;
        if (value_of(entry, HOOK) || value_of(entry, PROGRAM)) entry = NULL;
        else if ((value = strchr(entry, '=')) && after(value + 1, HOOK_LENT)) entry = NULL;
        else if ((value = value_of(entry, PRELOAD)))
            entry = without_item(entry, value, hook->library, text);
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

static void add_settings(const struct hook_environment *hook, enum judged judged, char **environment,
                       char **text) {
    char *end = stpcpy(*text, HOOK "=");
    *end++ = (char)judged;
    *end++ = ':';
    add_entry(environment, *text);
    *text = stpcpy(end, hook->fields) + 1;
}

void hook_environment_add_hook(const struct hook_environment *hook, enum judged judged, char **environment,
                     char **text) {
    add_item(environment, PRELOAD, hook->library, text);
    add_item(environment, ASAN, ANY_LINK_ORDER, text);
    add_settings(hook, judged, environment, text);
}

void hook_environment_add_program(const struct hook_environment *hook, enum judged judged,
                                  const char *path, char **environment, char **text) {
    add_item(environment, PROGRAM, path, text);
    add_settings(hook, judged, environment, text);
}
