#include "sight.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "launch.h"
#include "software.h"
#include "view.h"

static const char *const ROLE_NAMES[ROLES] = {
    [ROLE_DIRECTORY] = "its directory",
    [ROLE_PROGRAM] = "the program",
    [ROLE_INTERPRETER] = "its interpreter",
    [ROLE_LIBRARY] = "a library that it needs",
    [ROLE_INSTALLED_LIBRARY] = "a library that it needs",
    [ROLE_ARGUMENT] = "a path in its arguments",
    [ROLE_VARIABLE] = "a path in its environment",
};

static bool lies_in(const char *path, char *const *trees) {
    char real[PATH_MAX];
    if (!*trees || !realpath(path, real))
        return false;
    while (*trees && !path_within(real, *trees))
        trees++;
    return *trees != NULL;
}

static bool is_installed(const char *path) {
    char real[PATH_MAX];
    return realpath(path, real) && software_in_system_tree(real);
}

bool sight_same(const char *path, const struct stat *status, const struct identity *theirs) {
    if (view_serves(path))
        return theirs->links;
    struct identity ours = identity_of(path, status);
    return identity_same(&ours, theirs) || (theirs->links && lies_in(path, launch.shared));
}

/* The node's own copy will do for what is installed, or what the program cannot change. */
static bool is_good_copy(const char *path, const struct stat *status,
                         const struct witness *witness) {
    const struct identity *theirs = &witness->identity;
    bool same_size = (uint64_t)status->st_size == theirs->size;
    if ((status->st_mode & S_IFMT) != (theirs->mode & S_IFMT))
        return false;
    if (S_ISCHR(status->st_mode))
        return !path_within(path, "/dev/pts");
    if (path_within(path, "/proc"))
        return false;
    if (S_ISREG(status->st_mode))
        return same_size && (!witness->writable || is_installed(path));
    bool alike = strcmp(path, "/") == 0 || (same_size && status->st_nlink == theirs->links);
    return (!witness->writable && alike) || is_installed(path);
}

void sight_check(const struct message *message) {
    struct witness witness;
    struct stat status;
    if (message->length <= sizeof witness || message->data[message->length - 1] || launch.refused)
        return;
    if (view_unfit())
        return launch_refuse("%s", view_unfit());
    memcpy(&witness, message->data, sizeof witness);
    const char *path = message->data + sizeof witness, *role = ROLE_NAMES[witness.role % ROLES];
    const char *real = path + strlen(path) + 1;
    real = real < message->data + message->length ? real : path;
    bool served = view_serves(real);
    if (served && witness.role != ROLE_DIRECTORY)
        return;
    bool any = message->value || (S_ISDIR(witness.identity.mode) && view_keeps_local(real));
    if (!served)
        revalidate(real);
    if ((witness.role == ROLE_DIRECTORY && chdir(path) < 0) ||
        (!served && stat(path, &status) < 0))
        launch_refuse("%s cannot see %s, %s: %s", launch.node, role, path, strerror(errno));
    else if (!served && !any && !sight_same(path, &status, &witness.identity) &&
             !is_good_copy(path, &status, &witness))
        launch_refuse("%s cannot see %s, %s: it has its own", launch.node, role, path);
}
