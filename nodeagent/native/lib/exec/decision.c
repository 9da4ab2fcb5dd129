#include "decision.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rule_table.h"

enum { MAX_INTERPRETERS = 5 }; /* The kernel's limit. */

static const char *const STAYS_BECAUSE[] = {
    [FORMAT_PRIVILEGED] = "it is setuid or setgid",
    [FORMAT_UNREADABLE] = "its file cannot be read",
    [FORMAT_UNKNOWN] = "it is not in this machine's native format",
};

struct rule_lookup {
    struct decision *decision;
    struct table table;
    char *const *argv, *const *environment;
    enum place place;
    bool through_env, is_descendant;
};

static void add_reason(struct decision *decision, const char *text) {
    size_t used = strlen(decision->reason), room = sizeof decision->reason - 1 - used;
    *(char *)mempcpy(decision->reason + used, text, strnlen(text, room)) = '\0';
}

static void stay(struct decision *decision, const char *reason) {
    decision->moves = false;
    decision->reason[0] = '\0';
    add_reason(decision, reason);
}

/* A script's own rule beats its interpreter's. */
static void consult(struct rule_lookup *lookup, const char *called, const struct executable *file) {
    if (lookup->place != PLACE_UNRULED) return;
    bool interprets = file == &lookup->decision->interpreter;
    struct table_query query = {called, file->resolved, interprets ? NULL : lookup->argv,
                                lookup->environment, lookup->is_descendant};
    const char *reason;
    if (!(lookup->place = table_find(&lookup->table, &query, &reason))) return;
    add_reason(lookup->decision, reason);
    if (!interprets) return;
    add_reason(lookup->decision, " for its interpreter, ");
    add_reason(lookup->decision, base_name(called));
}

/* The command in `env -S -u NAME A=1 COMMAND ...`, or NULL if only env itself can tell. */
static char *command_of_env(char *words) {
    if (!strncmp(words, "-S", 2)) words += 2;
    else return *words && *words != '-' ? words : NULL;
    if (strpbrk(words, "'\"\\$") || strstr(words, "PATH=")) return NULL;
    for (char *rest, *word = strtok_r(words, " \t", &rest); word;
         word = strtok_r(NULL, " \t", &rest)) {
        if (!strcmp(word, "-u")) strtok_r(NULL, " \t", &rest);
        else if (*word == '-') return NULL;
        else if (!strchr(word, '=')) return word;
    }
    return NULL;
}

static int look_up_interpreter(const char *path, void *context) {
    struct rule_lookup *lookup = context;
    int error = executable_inspect(&lookup->decision->interpreter, path);
    if (!error) consult(lookup, path, &lookup->decision->interpreter);
    return error;
}

/* Follows #! lines to the binary that runs in the end, which is left in decision->interpreter. */
static int look_up_script(struct rule_lookup *lookup) {
    struct decision *decision = lookup->decision;
    const struct executable *file = &decision->file;
    for (int depth = 0; file->format == FORMAT_SCRIPT; depth++, file = &decision->interpreter) {
        if (depth == MAX_INTERPRETERS) return ELOOP;
        char path[HEAD_SIZE], option[HEAD_SIZE];
        stpcpy(path, file->interpreter);
        stpcpy(option, file->option);
        const char *command = strcmp(base_name(path), "env") ? NULL : command_of_env(option);
        const char *search_path = environment_value(lookup->environment, "PATH");
        if (command && !executable_check(path) &&
            !executable_search(command, search_path, look_up_interpreter, lookup)) {
            lookup->through_env = true;
            continue;
        }
        int error = look_up_interpreter(path, lookup);
        if (error) return error;
    }
    return 0;
}

/* Since Linux 6.8 exec opens the file before it reads the arguments. So with a bad address for
 * them it tells of a file that is being written, or that a security module forbids. */
static int kernel_objection(const char *path) {
    syscall(SYS_execve, path, (void *)-1, NULL);
    return errno == EFAULT ? 0 : errno;
}

static void overrule_move(struct decision *decision, const struct hook_environment *hook,
                          const struct executable *binary) {
    bool personal = !strncmp(decision->path, "/proc/", 6) ||
                    !strncmp(decision->path, "/dev/fd/", 8);
    if (personal) decision->path = decision->file.resolved;
    if (!hook->moves) stay(decision, "the job's placement moves nothing");
    else if (STAYS_BECAUSE[binary->format]) stay(decision, STAYS_BECAUSE[binary->format]);
    else if (binary->format != FORMAT_STATIC && executable_check(binary->interpreter))
        stay(decision, "its dynamic linker is missing");
    else if (personal &&
             (decision->file.format == FORMAT_SCRIPT || executable_check(decision->path)))
        stay(decision, "it was started through a descriptor");
    else if (kernel_objection(decision->path)) stay(decision, "the kernel objects to it");
}

int decision_make(struct decision *decision, const struct hook_environment *hook, const char *path,
                  char *const argv[], char *const environment[]) {
    struct rule_lookup lookup = {.decision = decision, .argv = argv, .environment = environment,
                              .is_descendant = hook->is_descendant};
    decision->hooked = decision->makes_own_calls = false;
    decision->judged = JUDGED;
    decision->path = path;
    stay(decision, "");
    int error = executable_inspect(&decision->file, path);
    if (error) return error;
    /* After a chroot, say. The dynamic linker would complain that hook.so is missing too. */
    if (!table_open(&lookup.table, hook->table)) {
        stay(decision, "the rules are out of reach");
        return 0;
    }
    consult(&lookup, path, &decision->file);
    error = look_up_script(&lookup);
    /* In an elastic job, a ghost holds an MPI launcher back until its ranks have slots. */
    bool launches = lookup.place == PLACE_STAY && hook->moves &&
                    table_match(&lookup.table, TABLE_MPI_LAUNCHER, base_name(path));
    if (launches) lookup.place = PLACE_MOVE;
    decision->is_elastic = hook->is_descendant &&
                           table_next(&lookup.table, TABLE_PAUSES, &(struct table_entry){NULL, NULL});
    table_close(&lookup.table);
    if (error) return error;

    bool is_script = decision->file.format == FORMAT_SCRIPT;
    const struct executable *binary = is_script ? &decision->interpreter : &decision->file;
    enum format format = binary->format;
    decision->makes_own_calls = (format == FORMAT_STATIC || format == FORMAT_OTHER_LIBC) && lookup.place != PLACE_OWN;
    /* A static program would see the hook's entries, and on a node its children can do without. */
    decision->hooked = lookup.place != PLACE_OWN &&
                      (format == FORMAT_DYNAMIC || (format == FORMAT_STATIC && !hook->is_descendant));
    decision->judged = lookup.through_env && hook->judged != JUDGED_THROUGH ? JUDGED_THROUGH
                      : format == FORMAT_STATIC                               ? JUDGED_NOT
                                                                              : JUDGED;
    decision->moves = lookup.place == PLACE_MOVE || lookup.place == PLACE_UNRULED;
    if (lookup.place == PLACE_UNRULED) add_reason(decision, "no rule keeps it");
    decision->is_script = hook->judged == JUDGED_SCRIPT && lookup.place == PLACE_STAY;
    if (decision->is_script) {
        stay(decision, "a login node runs no script");
        decision->moves = true;
    }
    if (decision->moves) overrule_move(decision, hook, binary);
    return 0;
}
