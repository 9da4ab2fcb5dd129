#include "witnesses.h"

#include <argz.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "channel.h"
#include "errand.h"
#include "libraries.h"
#include "ties.h"
#include "view.h"

#define COUNT(array) (sizeof array / sizeof *array)

enum { RECENT = 16, LINKS_MAX = 8 };

static const char SEPARATORS[] = " \t\r\n'\"`=,:;()[]{}<>|&@";
static const char *const PATH_LISTS[] = {
    "TMPDIR", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "PERL5LIB", "R_LIBS", "CLASSPATH",
};
/* These mean on the node what they should: the program's own descriptors, and its own machine. */
static const char *const ANYWHERE[] = {
    "/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/tty", "/sys",
};

static char obstacle[PATH_MAX + 64];
static char *networked; /* The witnesses of which this host may remember too much. */
static size_t networked_length;
static char *rewritable; /* The files that a driver may hold open while its child changes them. */
static size_t rewritable_length;

static bool holds_anywhere(const char *path) {
    for (size_t i = 0; i < COUNT(ANYWHERE); i++)
        if (path_within(path, ANYWHERE[i]))
            return true;
    return path_within(path, "/proc") && !(path[5] && isdigit((unsigned char)path[6]));
}

static bool seen_lately(const struct stat *status) {
    static struct {
        dev_t device;
        ino_t inode;
    } recent[RECENT];
    size_t slot = status->st_ino % RECENT;
    bool seen = recent[slot].inode == status->st_ino && recent[slot].device == status->st_dev;
    recent[slot].device = status->st_dev;
    recent[slot].inode = status->st_ino;
    return seen;
}

static void testify(const char *path, const struct stat *status, enum role role) {
    const char *kind = S_ISFIFO(status->st_mode)   ? "named pipe"
                       : S_ISSOCK(status->st_mode) ? "socket"
                       : S_ISBLK(status->st_mode)  ? "block device"
                                                   : NULL;
    if (kind)
        snprintf(obstacle, sizeof obstacle, "%s is a %s, which works on one host only", path, kind);
    if (kind || seen_lately(status))
        return;
    struct witness witness = {identity_of(path, status), role, access(path, W_OK) == 0};
    size_t size = strlen(path) + 1;
    memcpy(channel_scratch, &witness, sizeof witness);
    memcpy(channel_scratch + sizeof witness, path, size);
    char *real = channel_scratch + sizeof witness + size;
    if (realpath(path, real)) {
        size += strlen(real) + 1;
        if (witness.identity.networked)
            argz_add(&networked, &networked_length, real);
        if (errand.handover.arming.in_brood && role == ROLE_ARGUMENT && witness.writable &&
            S_ISREG(status->st_mode))
            argz_add(&rewritable, &rewritable_length, real);
    }
    bool any_copy = errand.any_directory || role == ROLE_INSTALLED_LIBRARY;
    channel_send(MESSAGE_WITNESS, 0, any_copy, channel_scratch, sizeof witness + size);
}

/* Replaces a link by its target, and any other path by its parent. False at the top. */
static bool step_back(char *path, int *links) {
    char target[PATH_MAX], *slash = strrchr(path, '/');
    ssize_t length = *links < LINKS_MAX ? readlink(path, target, sizeof target) : -1;
    size_t kept = slash && length > 0 && target[0] != '/' ? slash + 1 - path : 0;
    if (length > 0 && kept + length < PATH_MAX) {
        memcpy(path + kept, target, length);
        path[kept + length] = 0;
        ++*links;
        return true;
    }
    if (slash)
        *slash = 0;
    return slash && slash != path;
}

/* A path that does not exist may be an output, so the directory that would get it must be shared.
   Not if the user cannot write there, or it is the root: most such words are no paths at all. */
static void consider(const char *text, size_t length, enum role role) {
    char path[PATH_MAX];
    struct stat status;
    if (!length || length >= sizeof path)
        return;
    memcpy(path, text, length);
    path[length] = 0;
    bool exists = true;
    for (int links = 0; !holds_anywhere(path) && path[strspn(path, "/")]; exists = false) {
        if (stat(path, &status) == 0) {
            if (exists || (S_ISDIR(status.st_mode) && access(path, W_OK) == 0))
                testify(path, &status, role);
            return;
        }
        if (errno != ENOENT || !step_back(path, &links))
            return;
    }
}

/* An argument may be a path, hold one after an option's letter, or be a list or a small script. */
static void consider_argument(const char *argument) {
    size_t whole = strlen(argument);
    consider(argument, whole, ROLE_ARGUMENT);
    const char *value = strchr(argument, '=');
    if (value && strpbrk(value + 1, SEPARATORS))
        consider(value + 1, strlen(value + 1), ROLE_ARGUMENT);
    for (const char *word = argument; *(word += strspn(word, SEPARATORS));) {
        size_t length = strcspn(word, SEPARATORS);
        if (length < whole)
            consider(word, length, ROLE_ARGUMENT);
        if (length > 2 && word[0] == '-' && word[1] != '-') {
            size_t option = 1;
            while (isalpha((unsigned char)word[option]))
                option++;
            option = word[option] == '/' ? option : 2;
            consider(word + option, length - option, ROLE_ARGUMENT);
        }
        word += length;
    }
}

static void consider_on_path(const char *name) {
    const char *list = environment_value(errand.environment, "PATH");
    char path[PATH_MAX];
    for (size_t length; list && *list; list += length + (list[length] == ':')) {
        length = strcspn(list, ":");
        snprintf(path, sizeof path, "%.*s/%s", (int)length, list, name);
        if (access(path, X_OK) == 0)
            return consider(path, strlen(path), ROLE_INTERPRETER);
    }
}

static void consider_library(const char *path, bool installed) {
    if (access(path, F_OK) == 0)
        consider(path, strlen(path), installed ? ROLE_INSTALLED_LIBRARY : ROLE_LIBRARY);
}

static void consider_interpreter(int fd) {
    char line[256], *rest;
    ssize_t length = read(fd, line, sizeof line - 1);
    if (length < 3 || memcmp(line, "#!", 2) != 0)
        return;
    line[length] = 0;
    line[strcspn(line, "\n")] = 0;
    const char *word = strtok_r(line + 2, " \t", &rest);
    if (!word)
        return;
    consider(word, strlen(word), ROLE_INTERPRETER);
    if (strcmp(basename(word), "env") != 0)
        return;
    while ((word = strtok_r(NULL, " \t", &rest)) && (word[0] == '-' || strchr(word, '=')))
        continue;
    if (word)
        consider_on_path(word);
}

static void consider_variables(void) {
    for (size_t i = 0; i < COUNT(PATH_LISTS); i++) {
        const char *list = environment_value(errand.environment, PATH_LISTS[i]);
        for (size_t length; list && *list; list += length + (list[length] != 0)) {
            char path[PATH_MAX];
            length = strcspn(list, strcmp(PATH_LISTS[i], "LD_PRELOAD") == 0 ? ": " : ":");
            snprintf(path, sizeof path, "%.*s", (int)length, list);
            if (access(path, F_OK) == 0)
                consider(path, strlen(path), ROLE_VARIABLE);
        }
    }
    /* Scripts keep scratch files there, and it is the one such place that no view serves. */
    for (char **entry = errand.environment; *entry; entry++) {
        const char *value = strchr(*entry, '=');
        if (value && path_within(value + 1, "/dev/shm") && strncmp(*entry, "OLDPWD=", 7) != 0)
            consider(value + 1, strlen(value + 1), ROLE_VARIABLE);
    }
}

const char *witnesses_send(void) {
    char directory[PATH_MAX];
    struct stat status;
    if (!getcwd(directory, sizeof directory) || stat(".", &status) < 0)
        return "its directory has been removed, or has too long a name";
    testify(directory, &status, ROLE_DIRECTORY);
    if (errand.context.by_hand)
        return NULL;
    const char *tie =
        errand.handover.arming.in_brood ? ties_through_ancestors(consider_argument) : NULL;
    if (tie)
        return tie;
    consider(errand.path, strlen(errand.path), ROLE_PROGRAM);
    int program = open(errand.path, O_RDONLY | O_CLOEXEC);
    if (program >= 0) {
        consider_interpreter(program);
        libraries_find(program, errand.path, consider_library);
        close(program);
    }
    consider_variables();
    for (char **argument = errand.argv + (*errand.argv != NULL); *argument; argument++)
        consider_argument(*argument);
    return obstacle[0] ? obstacle : NULL;
}

void witnesses_revalidate(void) {
    faccessat(AT_FDCWD, VIEW_DOORBELL, F_OK, 0);
    for (char *path = NULL; (path = argz_next(networked, networked_length, path));)
        revalidate(path);
    /* Opening a file in a view drops the pages that this node has of it. */
    for (char *path = NULL; (path = argz_next(rewritable, rewritable_length, path));)
        close(open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
}
