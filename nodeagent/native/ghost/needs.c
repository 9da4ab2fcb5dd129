#include "needs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "executable.h"
#include "procfs.h"
#include "program.h"
#include "waiting.h"
#include "waits.h"

enum { MOST_ANCESTORS = 32, LAUNCHER_WORDS = 96, WORD_MAX = 48 };
static const double NOTED_AFTER_SECONDS = 0.03;
static const char RANKS_FOLDER[] = "/ranks-";

static struct {
    bool known, is_launcher;
    const char *rule; /* CPUS MEMORY GPUS SOURCE */
    char *key;
    const char *paths[4], *code; /* Its script and its file, as named and as resolved. */
} facts;

static struct {
    double begin;
    bool noted;
    int fds[MOST_ANCESTORS], count;
} wait;

static bool is_listed(enum table_list list, const char *text) {
    return table_match(&program.table, list, text);
}

bool job_is_elastic(void) {
    return table_next(&program.table, TABLE_PAUSES, &(struct table_entry){0});
}

/* The argument that names an interpreter's script or module. For inline code, *code is set. */
static const char *script_argument(const char **code) {
    for (char **word = program.argv + (*program.argv != NULL); *word; word++) {
        if (**word != '-')
            return *word;
        if (is_listed(TABLE_OPTION_WITH_CODE, *word)) {
            *code = word[1];
            return NULL;
        }
        word += word[1] && is_listed(TABLE_OPTION_WITH_VALUE, *word);
    }
    return NULL;
}

static uint64_t hash_of(const char *text) {
    uint64_t hash = 0;
    for (; *text; text++)
        hash = hash * 1099511628211 + (unsigned char)*text;
    return hash;
}

static const char *find_rule(enum table_list list) {
    const char *const *paths = facts.paths;
    size_t count = sizeof facts.paths / sizeof *paths;
    for (struct table_entry rule = {0}; table_next(&program.table, list, &rule);)
        for (size_t i = 0; i < count; i++)
            if (*paths[i] && table_fits(rule.text, strchr(rule.text, '/') ? paths[i] : base_name(paths[i])))
                return rule.heading;
    return NULL;
}

/* A launcher that another has started already has its slots. */
static bool has_ranks_folder(void) {
    for (char **entry = program.environment; *entry; entry++) {
        const char *folder = strstr(*entry, program.handover.hook.folder);
        if (folder && strstr(folder, RANKS_FOLDER))
            return true;
    }
    return false;
}

static void find_paths(void) {
    if (facts.paths[0])
        return;
    char *resolved = realpath(program.path, NULL) ?: (char *)program.path;
    bool interprets = is_listed(TABLE_RUNS_SCRIPTS, base_name(program.path)) ||
                      is_listed(TABLE_RUNS_SCRIPTS, base_name(resolved));
    const char *script = (interprets ? script_argument(&facts.code) : NULL) ?: "";
    const char *script_path = *script ? realpath(script, NULL) ?: script : "";
    const char *paths[] = {script, script_path, program.path, resolved};
    memcpy(facts.paths, paths, sizeof paths);
}

const char *needs_find_rule(enum table_list list) {
    if (!table_next(&program.table, list, &(struct table_entry){0}))
        return NULL;
    find_paths();
    return find_rule(list);
}

bool needs_is_launcher(void) { return is_listed(TABLE_MPI_LAUNCHER, base_name(program.path)); }

static void find_facts(void) {
    if (facts.known || !job_is_elastic())
        return;
    facts.known = true;
    facts.is_launcher = needs_is_launcher();
    find_paths();
    facts.rule = find_rule(TABLE_NEED);
    const char *code = facts.code, *script_path = facts.paths[1], *resolved = facts.paths[3];
    char digest[24];
    snprintf(digest, sizeof digest, "%" PRIx64, code ? hash_of(code) : 0);
    if (asprintf(&facts.key, "%.4096s %.4096s", resolved, code ? digest : script_path) < 0)
        facts.key = NULL;
}

static void write_launcher(struct writer *ask) {
    const char *words[LAUNCHER_WORDS];
    size_t count = 0;
    if (!has_ranks_folder() && *program.argv)
        for (char **word = program.argv + 1; *word && count < LAUNCHER_WORDS; word++)
            words[count++] = strlen(*word) < WORD_MAX ? *word : "a long word";
    write_list(ask, "launcher", words, count);
}

void needs_write(struct writer *ask) {
    find_facts();
    write_number(ask, "grant", program.grant);
    if (program.handover.hook.judged == JUDGED_SCRIPT)
        return write_flag(ask, "is_script", true);
    if (facts.is_launcher)
        return write_launcher(ask);
    write_number(ask, "lender", program.handover.hook.lender);
    if (facts.key)
        write_bytes(ask, "key", facts.key);
    if (!facts.rule)
        return;
    char *rest = (char *)facts.rule;
    write_number(ask, "cpus", strtoull(rest, &rest, 10));
    write_number(ask, "memory", strtoull(rest, &rest, 10));
    write_number(ask, "gpus", strtoull(rest, &rest, 10));
    write_bytes(ask, "need_rule", rest + 1);
}

void slot_wait_goes_on(void) {
    if (wait.noted || program.is_service)
        return;
    double now = monotonic_seconds();
    wait.begin = wait.begin ?: now;
    if (now < wait.begin + NOTED_AFTER_SECONDS)
        return wait_at_most(wait.begin + NOTED_AFTER_SECONDS - now);
    wait.noted = true;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/descendants/%s", program.agent, program.attempt);
    for (pid_t pid = getppid(), parent; wait.count < MOST_ANCESTORS; pid = parent) {
        int fd = (parent = parent_within_job(pid)) > 0 ? waits_begin(folder, pid, wait.begin) : -1;
        if (fd < 0)
            break;
        wait.fds[wait.count++] = fd;
    }
}

void slot_wait_ends(void) {
    while (wait.count)
        waits_end(wait.fds[--wait.count], (struct wait){wait.begin, monotonic_seconds()});
    wait.begin = 0;
    wait.noted = false;
}

static void give_host_file(const char *folder, const char *name, const char *content) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%.*s", folder, NAME_MAX, name);
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool written = fd >= 0 && write(fd, content, strlen(content)) == (ssize_t)strlen(content);
    if (close(fd) < 0 || !written)
        program_fail("its list of hosts cannot be written; free some space", STATUS_FAILED);
    for (char **entry = program.environment; *entry; entry++) {
        int length = (int)strcspn(*entry, "=");
        char *changed;
        if (strchr(*entry, '/') && !strcmp(base_name(*entry), name) &&
            asprintf(&changed, "%.*s=%s", length, *entry, path) > 0)
            *entry = changed;
    }
}

void needs_give_host_files(char **files) {
    char folder[HOOK_PATH_MAX + 32];
    snprintf(folder, sizeof folder, "%s%s%d", program.handover.hook.folder, RANKS_FOLDER, getpid());
    mkdir(folder, 0700);
    for (; files[0] && files[1]; files += 2)
        give_host_file(folder, files[0], files[1]);
}
