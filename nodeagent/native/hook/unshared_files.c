/* On a node that can have no view, a program may open a path that its ghost could not foresee. If the
 * script has another file there, the job fails. */
#include <errno.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ask_connector.h"
#include "open.h"
#include "rule_table.h"

enum { XFS_MAGIC = 0x58465342, ZFS_MAGIC = 0x2fc12fc1 };

static bool has_no_link;

/* The agent keeps the patterns of what is rightly the node's own in a link (nodeagent/view/views.py).
 * A node that has a view, or has been told to do without, has no such link. */
static __attribute__((noinline)) bool must_be_the_scripts(const char *path) {
    char link[HOOK_PATH_MAX + 32], patterns[PATH_MAX], *rest = patterns;
    stpcpy(stpcpy(link, active_hook->agent), "/own-files");
    ssize_t length = readlink(link, patterns, sizeof patterns - 1);
    if ((has_no_link = length < 0)) return false;
    patterns[length] = 0;
    while (rest)
        if (table_fits(strsep(&rest, "\n"), path)) return false;
    return true;
}

static bool is_on_own_disk(const char *path) {
    struct statfs system;
    if (statfs(path, &system) < 0) return true;
    switch ((unsigned)system.f_type) {
    case EXT4_SUPER_MAGIC: case XFS_MAGIC: case BTRFS_SUPER_MAGIC: case F2FS_SUPER_MAGIC:
    case ZFS_MAGIC: case TMPFS_MAGIC: case RAMFS_MAGIC: case OVERLAYFS_SUPER_MAGIC:
        return true;
    }
    return false;
}

/* A question takes milliseconds, so none is asked about a file system that may be shared, nor about
 * what mkstemp or mkdtemp has made here. It cuts the path short as it goes. */
static bool is_worth_asking(char *path) {
    struct stat status;
    bool is_first = true;
    for (char *slash; (slash = strrchr(path, '/')); *slash = 0) {
        if (stat(path, &status) < 0) continue;
        if (is_first && !is_on_own_disk(path)) return false;
        if (!(status.st_mode & (S_IRWXG | S_IRWXO)) && status.st_uid == (uid_t)syscall(SYS_geteuid)) return false;
        is_first = false;
    }
    return true;
}

static __attribute__((noinline)) bool finds_other_file(const char *path, bool writes, int former) {
    char subject[PATH_MAX + 1];
    if (!memccpy(subject, path, 0, PATH_MAX) || !is_worth_asking(subject) || hook_role() != ROLE_NODE)
        return errno = former, false;
    stpcpy(stpcpy(subject, writes ? "w" : "r"), path);
    errno = former;
    return finds_clash("find-file", subject);
}

bool file_is_unshared(const char *path, bool has_opened, bool writes) {
    int former = errno;
    if (has_no_link || !active_hook || !active_hook->keeper || (!has_opened && errno != ENOENT) || *path != '/')
        return false;
    return must_be_the_scripts(path) ? finds_other_file(path, writes, former) : (errno = former, false);
}
