#include "watch.h"

#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "identity.h"
#include "software.h"

enum {
    DISPLACED = IN_MOVE_SELF | IN_DELETE_SELF,
    CHANGED = DISPLACED | IN_MODIFY | IN_ATTRIB | IN_CREATE | IN_DELETE | IN_MOVE,
};

/* What shows that the `bin` and `lib` beside it hold software, as in a venv or ~/.local. */
static const char *const PREFIX_MARKS[] = {"pyvenv.cfg", "conda-meta", "lib/python[23]*", "lib/R"};
static const char *const PACKAGE_TREES[] = {
    "*/site-packages", "*/dist-packages", "*/node_modules", "*/lib/perl5", "*/R/*-library",
};
static int watcher = -1;

static bool is_prefix(const char *path, size_t length) {
    char pattern[2 * PATH_MAX + 32], *end = pattern;
    for (size_t i = 0; i < length; *end++ = path[i++])
        if (strchr("*?[\\", path[i]))
            *end++ = '\\';
    bool found = false;
    for (size_t i = 0; !found && i < sizeof PREFIX_MARKS / sizeof *PREFIX_MARKS; i++) {
        glob_t matches;
        sprintf(end, "/%s", PREFIX_MARKS[i]);
        found = glob(pattern, GLOB_NOSORT, NULL, &matches) == 0;
        globfree(&matches);
    }
    return found;
}

static bool is_software(const char *path) {
    if (software_in_system_tree(path))
        return true;
    for (size_t i = 0; i < sizeof PACKAGE_TREES / sizeof *PACKAGE_TREES; i++)
        if (fnmatch(PACKAGE_TREES[i], path, FNM_LEADING_DIR) == 0)
            return true;
    for (const char *slash = path; slash; slash = strchr(slash + 1, '/'))
        if ((path_within(slash, "/lib") || path_within(slash, "/bin")) &&
            is_prefix(path, slash - path))
            return true;
    return false;
}

static bool watch(const char *path, uint32_t events) {
    return inotify_add_watch(watcher, path, events | IN_MASK_ADD | IN_DONT_FOLLOW) >= 0;
}

bool watch_software(const char *path) {
    char above[PATH_MAX];
    if (strlen(path) >= sizeof above || !is_software(path))
        return false;
    if (watcher < 0)
        watcher = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    strcpy(above, path);
    uint32_t events = CHANGED;
    for (char *slash; (slash = strrchr(above, '/')) && slash != above; events = DISPLACED) {
        *slash = 0;
        /* The kernel hears nothing of what another host writes. */
        if (!watch(above, events) || (events == CHANGED && is_networked(above)))
            return false;
    }
    return watch(path, CHANGED) ? !is_networked(path) : errno == ENOENT && events == DISPLACED;
}

uint64_t watch_changes(void) {
    static uint64_t changes;
    char events[16 << 10];
    while (read(watcher, events, sizeof events) > 0)
        changes++;
    return changes;
}
