#include "path_checks.h"

#include <argz.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "control.h"
#include "digest.h"
#include "program.h"
#include "libraries.h"
#include "local_dependencies.h"

enum { RECENT = 16, LINKS_MAX = 8 };

static const char SEPARATORS[] = " \t\r\n'\"`=,:;()[]{}<>|&@";

static char *networked; /* The paths of which this host may remember too much. */
static size_t networked_length;
static char *rewritable; /* The files that a driver may hold open while its child changes them. */
static size_t rewritable_length;

static struct {
    dev_t device;
    ino_t inode;
} recent[RECENT];

static bool lies_in(const char *path, enum table_list trees) {
    for (struct table_entry tree = {0}; table_next(&program.table, trees, &tree);)
        if (path_within(path, tree.text))
            return true;
    return false;
}

static bool holds_anywhere(const char *path) {
    if (*path == '/' && lies_in(path, TABLE_VALID_ANYWHERE))
        return true;
    return path_within(path, "/proc") && !(path[5] && isdigit((unsigned char)path[6]));
}

static bool seen_lately(const struct stat *status) {
    size_t slot = status->st_ino % RECENT;
    bool seen = recent[slot].inode == status->st_ino && recent[slot].device == status->st_dev;
    recent[slot].device = status->st_dev;
    recent[slot].inode = status->st_ino;
    return seen;
}

static void send_check(const char *path, const struct stat *status, enum path_role role) {
    const char *kind = S_ISFIFO(status->st_mode)   ? "named pipe"
                       : S_ISSOCK(status->st_mode) ? "socket"
                       : S_ISBLK(status->st_mode)  ? "block device"
                                                   : NULL;
    if (kind)
        obstacle_note(kind, path);
    if (kind || seen_lately(status))
        return;
    struct path_check check = {identity_of(path, status), role, access(path, W_OK) == 0,
                               status->st_mtime};
    size_t size = strlen(path) + 1;
    memcpy(channel_scratch, &check, sizeof check);
    memcpy(channel_scratch + sizeof check, path, size);
    char *real = channel_scratch + sizeof check + size;
    if (realpath(path, real)) {
        size += strlen(real) + 1;
        if (check.identity.networked)
            argz_add(&networked, &networked_length, real);
        if (program.handover.hook.is_descendant && role == ROLE_ARGUMENT && check.writable &&
            S_ISREG(status->st_mode))
            argz_add(&rewritable, &rewritable_length, real);
    }
    bool any_copy = program.any_directory || role == ROLE_INSTALLED_LIBRARY;
    channel_send(MESSAGE_PATH_CHECK, 0, any_copy, channel_scratch, sizeof check + size);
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
static void consider(const char *text, size_t length, enum path_role role) {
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
                send_check(path, &status, role);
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
    const char *list = environment_value(program.environment, "PATH");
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
    for (struct table_entry name = {0}; table_next(&program.table, TABLE_PATH_VARIABLE, &name);) {
        const char *list = environment_value(program.environment, name.text);
        for (size_t length; list && *list; list += length + (list[length] != 0)) {
            char path[PATH_MAX];
            length = strcspn(list, name.heading);
            snprintf(path, sizeof path, "%.*s", (int)length, list);
            if (access(path, F_OK) == 0)
                consider(path, strlen(path), ROLE_VARIABLE);
        }
    }
    for (char **entry = program.environment; *entry; entry++) {
        const char *value = strchr(*entry, '=');
        if (value && value[1] == '/' && lies_in(value + 1, TABLE_UNSERVED_TREE) &&
            strncmp(*entry, "OLDPWD=", 7) != 0)
            consider(value + 1, strlen(value + 1), ROLE_VARIABLE);
    }
}

void path_checks_send(void) {
    char directory[PATH_MAX];
    struct stat status;
    memset(recent, 0, sizeof recent);
    if (!getcwd(directory, sizeof directory) || stat(".", &status) < 0)
        return obstacle_note("no directory", "");
    send_check(directory, &status, ROLE_DIRECTORY);
    if (program.handover.hook.is_descendant)
        local_dependencies_find(consider_argument);
    if (program.context.by_hand || obstacle_found())
        return;
    consider(program.path, strlen(program.path), ROLE_PROGRAM);
    int fd = open(program.path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        consider_interpreter(fd);
        libraries_find(fd, program.path, consider_library);
        close(fd);
    }
    consider_variables();
    for (char **argument = program.argv + (*program.argv != NULL); *argument; argument++)
        consider_argument(*argument);
}

void path_checks_send_digest(const struct message *question) {
    struct digest digest;
    char *path = strndup(question->data, question->length);
    bool known = path && digest_of_path(path, &digest);
    channel_send(MESSAGE_DIGEST, 0, question->value, &digest, known ? sizeof digest : 0);
    free(path);
}

void path_checks_revalidate(void) {
    for (char *path = NULL; (path = argz_next(networked, networked_length, path));)
        revalidate(path);
    /* Opening a file in a view drops the pages that this node has of it. */
    for (char *path = NULL; (path = argz_next(rewritable, rewritable_length, path));)
        close(open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
}
