#include "path_check.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "digest.h"
#include "launch.h"
#include "view.h"

enum { QUICK_TO_HASH = 16 << 20, MOST_TO_HASH = 1 << 30 };

/* A file of which the node has its own copy, and whose digest the ghost has been asked for. */
static struct comparison {
    char *path;
    enum path_role role;
} *comparisons;
static size_t asked, answered;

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

bool path_is_same_file(const char *path, const struct stat *status, const struct identity *theirs) {
    if (view_serves(path))
        return theirs->links;
    struct identity ours = identity_of(path, status);
    return identity_same(&ours, theirs) || (theirs->links && lies_in(path, launch.shared));
}

static void refuse_own(const char *path, enum path_role role) {
    launch_refuse("%s cannot see %s, %s: it has its own", launch.node, ROLE_NAMES[role], path);
}

/* Package managers keep a file's time, so that tells installed software apart. It does not tell
   two settings files apart that one tool wrote in one second, so those are compared. */
static bool is_equal_file(const char *path, const struct stat *status,
                          const struct path_check *check) {
    if ((uint64_t)status->st_size != check->identity.size)
        return false;
    bool is_data = check->role == ROLE_ARGUMENT || check->role == ROLE_VARIABLE;
    bool is_packaged = !is_data && lies_in(path, launch.package_trees);
    if (status->st_mtime == check->modified && (is_packaged || status->st_size > QUICK_TO_HASH))
        return true;
    if (status->st_size > MOST_TO_HASH)
        return false;
    comparisons = reallocate(comparisons, (asked + 1) * sizeof *comparisons);
    comparisons[asked] = (struct comparison){strdup(path), check->role};
    channel_send(MESSAGE_DIGEST, 0, asked++, path, strlen(path));
    return true;
}

/* The node's own copy will do for what is installed, or what the program cannot change. Nothing
   shows that two directories hold the same, so only those of packages pass, the root, and the
   folder of the devices. */
static bool may_use_own(const char *path, const struct stat *status,
                        const struct path_check *check) {
    if ((status->st_mode & S_IFMT) != (check->identity.mode & S_IFMT))
        return false;
    if (S_ISCHR(status->st_mode))
        return !path_within(path, "/dev/pts");
    if (path_within(path, "/proc"))
        return false;
    bool unchanging = !check->writable || lies_in(path, launch.system_trees);
    if (S_ISREG(status->st_mode))
        return unchanging && is_equal_file(path, status, check);
    return lies_in(path, launch.package_trees) || (unchanging && check->role == ROLE_LIBRARY) ||
           (unchanging && (!strcmp(path, "/") || !strcmp(path, "/dev") || !strcmp(path, "/dev/")));
}

bool path_checks_awaited(void) { return answered < asked; }

void path_check_digest(const struct message *answer) {
    struct digest ours;
    if (answer->value != (int64_t)answered || answered == asked)
        return;
    const struct comparison *file = &comparisons[answered++];
    if (answer->length != sizeof ours || !digest_of_path(file->path, &ours) ||
        memcmp(&ours, answer->data, sizeof ours) != 0)
        refuse_own(file->path, file->role);
}

void path_check(const struct message *message) {
    struct path_check check;
    struct stat status;
    if (message->length <= sizeof check || message->data[message->length - 1] || launch.refused)
        return;
    if (view_unfit())
        return launch_refuse("%s", view_unfit());
    memcpy(&check, message->data, sizeof check);
    check.role %= ROLES;
    const char *path = message->data + sizeof check, *role = ROLE_NAMES[check.role];
    const char *real = path + strlen(path) + 1;
    real = real < message->data + message->length ? real : path;
    bool served = view_serves(real);
    if (served && check.role != ROLE_DIRECTORY)
        return;
    bool any = message->value || (S_ISDIR(check.identity.mode) && view_keeps_local(real));
    if (!served)
        revalidate(real);
    if ((check.role == ROLE_DIRECTORY && chdir(path) < 0) ||
        (!served && stat(path, &status) < 0))
        launch_refuse("%s cannot see %s, %s: %s", launch.node, role, path, strerror(errno));
    else if (!served && !any && !path_is_same_file(path, &status, &check.identity) &&
             !may_use_own(path, &status, &check))
        refuse_own(path, check.role);
}
