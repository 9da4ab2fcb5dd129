#include "verdict.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "table.h"

enum { MAX_INTERPRETERS = 5 }; /* The kernel's limit. */

static const char *const STAYS_BECAUSE[] = {
    [FORMAT_PRIVILEGED] = "it is setuid or setgid",
    [FORMAT_UNREADABLE] = "its file cannot be read",
    [FORMAT_UNKNOWN] = "it is not in this machine's native format",
};

struct hearing {
    struct verdict *verdict;
    struct table table;
    char *const *argv, *const *environment;
    enum place place;
    bool through_env, in_brood;
};

static void add_reason(struct verdict *verdict, const char *text) {
    size_t used = strlen(verdict->reason), room = sizeof verdict->reason - 1 - used;
    *(char *)mempcpy(verdict->reason + used, text, strnlen(text, room)) = '\0';
}

static void stay(struct verdict *verdict, const char *reason) {
    verdict->moves = false;
    verdict->reason[0] = '\0';
    add_reason(verdict, reason);
}

/* A script's own rule beats its interpreter's. */
static void consult(struct hearing *hearing, const char *called, const struct executable *file) {
    if (hearing->place != PLACE_UNRULED) return;
    bool interprets = file == &hearing->verdict->interpreter;
    struct table_query query = {called, file->resolved, interprets ? NULL : hearing->argv,
                                hearing->environment, hearing->in_brood};
    const char *reason;
    if (!(hearing->place = table_find(&hearing->table, &query, &reason))) return;
    add_reason(hearing->verdict, reason);
    if (!interprets) return;
    add_reason(hearing->verdict, " for its interpreter, ");
    add_reason(hearing->verdict, base_name(called));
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

static int hear_interpreter(const char *path, void *context) {
    struct hearing *hearing = context;
    int error = executable_inspect(&hearing->verdict->interpreter, path);
    if (!error) consult(hearing, path, &hearing->verdict->interpreter);
    return error;
}

/* Follows #! lines to the binary that runs in the end, which is left in verdict->interpreter. */
static int hear_script(struct hearing *hearing) {
    struct verdict *verdict = hearing->verdict;
    const struct executable *file = &verdict->file;
    for (int depth = 0; file->format == FORMAT_SCRIPT; depth++, file = &verdict->interpreter) {
        if (depth == MAX_INTERPRETERS) return ELOOP;
        char path[HEAD_SIZE], option[HEAD_SIZE];
        stpcpy(path, file->interpreter);
        stpcpy(option, file->option);
        const char *command = strcmp(base_name(path), "env") ? NULL : command_of_env(option);
        const char *search_path = environment_value(hearing->environment, "PATH");
        if (command && !executable_check(path) &&
            !executable_search(command, search_path, hear_interpreter, hearing)) {
            hearing->through_env = true;
            continue;
        }
        int error = hear_interpreter(path, hearing);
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

static void overrule_move(struct verdict *verdict, const struct arming *arming,
                          const struct executable *binary) {
    bool personal = !strncmp(verdict->path, "/proc/", 6) || !strncmp(verdict->path, "/dev/fd/", 8);
    if (personal) verdict->path = verdict->file.resolved;
    if (!arming->moves) stay(verdict, "the job's placement moves nothing");
    else if (STAYS_BECAUSE[binary->format]) stay(verdict, STAYS_BECAUSE[binary->format]);
    else if (binary->format != FORMAT_STATIC && executable_check(binary->interpreter))
        stay(verdict, "its dynamic linker is missing");
    else if (personal && (verdict->file.format == FORMAT_SCRIPT || executable_check(verdict->path)))
        stay(verdict, "it was started through a descriptor");
    else if (kernel_objection(verdict->path)) stay(verdict, "the kernel objects to it");
}

int verdict_reach(struct verdict *verdict, const struct arming *arming, const char *path,
                  char *const argv[], char *const environment[]) {
    struct hearing hearing = {.verdict = verdict, .argv = argv, .environment = environment,
                              .in_brood = arming->in_brood};
    verdict->hooked = false;
    verdict->judged = JUDGED;
    verdict->path = path;
    stay(verdict, "");
    int error = executable_inspect(&verdict->file, path);
    if (error) return error;
    /* After a chroot, say. The dynamic linker would complain that hook.so is missing too. */
    if (!table_open(&hearing.table, arming->table)) {
        stay(verdict, "the rules are out of reach");
        return 0;
    }
    consult(&hearing, path, &verdict->file);
    error = hear_script(&hearing);
    table_close(&hearing.table);
    if (error) return error;

    bool is_script = verdict->file.format == FORMAT_SCRIPT;
    const struct executable *binary = is_script ? &verdict->interpreter : &verdict->file;
    enum format format = binary->format;
    /* A static program would see the hook's entries, and on a node its children can do without. */
    verdict->hooked = hearing.place != PLACE_OWN &&
                      (format == FORMAT_DYNAMIC || (format == FORMAT_STATIC && !arming->in_brood));
    verdict->judged = hearing.through_env && arming->judged != JUDGED_THROUGH ? JUDGED_THROUGH
                      : format == FORMAT_STATIC                               ? JUDGED_NOT
                                                                              : JUDGED;
    verdict->moves = hearing.place == PLACE_MOVE || hearing.place == PLACE_UNRULED;
    if (hearing.place == PLACE_UNRULED) add_reason(verdict, "no rule keeps it");
    if (environment_value(environment, "LD_TRACE_LOADED_OBJECTS")) {
        verdict->hooked = false;
        stay(verdict, "it only lists its libraries");
    }
    if (verdict->moves) overrule_move(verdict, arming, binary);
    return 0;
}
