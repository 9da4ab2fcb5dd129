/* Tells which files are software, shared memory or exported, by the server's arguments. */
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "identity.h"
#include "server.h"

enum kind { SYSTEM, PACKAGES, PREFIX, MEMORY, NFS, KINDS };
enum { RULES_MAX = 1024 };

static const char *const KEYWORDS[KINDS] = {"system=", "packages=", "prefix=", "memory=", "nfs="};
static const char *rules[KINDS][RULES_MAX + 1];
static size_t counts[KINDS];

bool software_add_rule(const char *argument) {
    for (int kind = 0; kind < KINDS; kind++) {
        size_t length = strlen(KEYWORDS[kind]);
        if (strncmp(argument, KEYWORDS[kind], length) == 0 && counts[kind] < RULES_MAX) {
            rules[kind][counts[kind]++] = argument + length;
            return true;
        }
    }
    return false;
}

static bool matches(enum kind kind, const char *text) {
    for (const char **rule = rules[kind]; *rule; rule++)
        if (fnmatch(*rule, text, 0) == 0)
            return true;
    return false;
}

/* Whether something beside this `bin` or `lib` shows that software is installed there. */
static bool is_in_prefix(int fd) {
    bool found = false;
    for (const char **rule = rules[PREFIX]; *rule && !found; rule++) {
        char pattern[PATH_MAX];
        glob_t paths;
        snprintf(pattern, sizeof pattern, "%s/../%s", fd_path(fd).text, *rule);
        found = glob(pattern, GLOB_NOSORT, NULL, &paths) == 0;
        globfree(&paths);
    }
    return found;
}

uint32_t software_traits(const struct node *directory, const char *name, int fd) {
    char ending[2 * NAME_MAX + 2];
    if (fd < 0 && matches(MEMORY, name))
        return TRAIT_SHARED_MEMORY;
    if (directory->traits & TRAIT_SOFTWARE)
        return TRAIT_SOFTWARE;
    snprintf(ending, sizeof ending, "%s/%s", directory->name, name);
    if (directory->number == VIEW_ROOT && matches(SYSTEM, ending))
        return TRAIT_SOFTWARE;
    bool may_be_in_prefix = fd >= 0 && (strcmp(name, "bin") == 0 || strcmp(name, "lib") == 0);
    return matches(PACKAGES, ending) || (may_be_in_prefix && is_in_prefix(fd)) ? TRAIT_SOFTWARE : 0;
}

bool is_exported(const struct handle *handle) {
    char path[PATH_MAX] = "";
    if (!counts[NFS] || is_nfs(handle->node->file_system) ||
        readlink(fd_path(handle->fd).text, path, sizeof path - 1) < 0)
        return false;
    for (const char **tree = rules[NFS]; *tree; tree++)
        if (path_within(path, *tree))
            return true;
    return false;
}
