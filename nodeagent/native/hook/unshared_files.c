/* On a node that can have no view, a program may use a path that its ghost could not foresee. If the
 * script has something else there, the job fails.
 *
 * A question to the master takes milliseconds. So none is asked about a file system that may be
 * shared, and what an answer settles for good is noted, as an empty file in the descendants' folder. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ask_connector.h"
#include "paths.h"

enum { XFS_MAGIC = 0x58465342, ZFS_MAGIC = 0x2fc12fc1, NOTE_SIZE = HOOK_PATH_MAX + 48 };

/* A node that has a view, or has been told to do without, has no patterns. */
static bool has_no_patterns;

static bool is_rightly_the_nodes(const char *path) {
    int fits = network_is_own_path(active_hook->agent, "own-files", path);
    has_no_patterns = fits < 0;
    return fits;
}

static bool is_on_own_disk(const char *path, dev_t device) {
    static dev_t last_shared;
    struct statfs system;
    if (device == last_shared || statfs(path, &system) < 0) return false;
    switch ((unsigned)system.f_type) {
    case EXT4_SUPER_MAGIC: case XFS_MAGIC: case BTRFS_SUPER_MAGIC: case F2FS_SUPER_MAGIC:
    case ZFS_MAGIC: case TMPFS_MAGIC: case RAMFS_MAGIC: case OVERLAYFS_SUPER_MAGIC:
        return true;
    }
    last_shared = device;
    return false;
}

/* That the master lacks a path is noted for one program, since the script may make it later. */
static char *name_note(char *note, enum agreement about, const char *path, size_t length) {
    snprintf(note, NOTE_SIZE, "%s/agreed%c%d-%" PRIx64, active_hook->folder, about,
             about == MASTER_LACKS ? active_hook->keeper : 0, hash_of_bytes(path, length));
    return note;
}

static bool is_noted(enum agreement about, const char *path, size_t length) {
    return access(name_note((char[NOTE_SIZE]){0}, about, path, length), F_OK) == 0;
}

static void note(enum agreement about, const char *path, size_t length) {
    close(open(name_note((char[NOTE_SIZE]){0}, about, path, length), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
}

/* The keeper tells of those that are left in the end. Past `ulimit -f` the write would be fatal. */
static void add_to_list(const char *path) {
    char list[NOTE_SIZE];
    struct rlimit size;
    snprintf(list, sizeof list, "%s" OWN_FILES_LIST "%d", active_hook->folder, active_hook->keeper);
    int fd = open(list, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (getrlimit(RLIMIT_FSIZE, &size) == 0 && size.rlim_cur > (rlim_t)lseek(fd, 0, SEEK_END) + PATH_MAX)
        (void)!write(fd, path, strlen(path) + 1);
    close(fd);
}

/* The link to the ports is as old as the job is here. */
bool is_new(const char *path) {
    char ports[NOTE_SIZE];
    struct statx status;
    struct stat job;
    stpcpy(stpcpy(ports, active_hook->folder), "/ports");
    if (syscall(SYS_statx, AT_FDCWD, path, 0, STATX_CTIME | STATX_BTIME, &status) < 0 ||
        fstatat(AT_FDCWD, ports, &job, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    struct statx_timestamp born = status.stx_mask & STATX_BTIME ? status.stx_btime : status.stx_ctime;
    return born.tv_sec != job.st_mtim.tv_sec ? born.tv_sec > job.st_mtim.tv_sec : born.tv_nsec >= job.st_mtim.tv_nsec;
}

/* As mkstemp and mkdtemp make them. */
static bool is_new_and_private(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !(status.st_mode & (S_IRWXG | S_IRWXO)) &&
           status.st_uid == (uid_t)syscall(SYS_geteuid) && is_new(path);
}

static bool was_made_here(char *path) {
    bool found = false;
    for (char *end = path; !found && *end;) {
        char cut = *(end = strchrnul(end + 1, '/'));
        *end = 0;
        found = is_noted(MASTER_LACKS, path, end - path) || is_new_and_private(path);
        *end = cut;
    }
    return found;
}

/* Many programs make sure of the home directory, and want only its hidden files. */
static bool is_look_at_home(const char *path, enum use use) {
    const char *home = environ ? environment_value(environ, "HOME") : NULL;
    return use == USE_LOOK && home && !strcmp(path, home);
}

static bool finds_other_file(char *subject, int folder, const char *given, int uses, int result) {
    enum use use = *subject;
    char *path = subject + 1, agreement;
    (void)result;
    ssize_t directory = find_real_path(path, folder, given, uses, is_on_own_disk);
    if (directory < 0 || !*path || is_noted(SAME_DIRECTORY, path, directory) || is_rightly_the_nodes(path) ||
        is_look_at_home(path, use) || is_noted(CANNOT_CHANGE, subject, strlen(subject)) || was_made_here(path) ||
        hook_role() != ROLE_NODE)
        return false;
    if (finds_clash("find-file", subject, &agreement)) return true;
    if (agreement == SAME_DIRECTORY) note(agreement, path, directory);
    if (agreement == CANNOT_CHANGE) note(agreement, subject, strlen(subject));
    if (agreement == MASTER_LACKS && use == USE_WRITE) note(agreement, path, strlen(path)), add_to_list(path);
    return false;
}

bool file_is_unshared(int folder, const char *path, int uses) {
    if (has_no_patterns || !active_hook->keeper) return false;
    int former = errno;
    bool is_plain = *path == '/' && !strstr(path, "/./") && !strstr(path, "/../");
    if (!is_rightly_the_nodes(is_plain ? path : "") && with_room_for_subject(finds_other_file, folder, path, uses, 0))
        return true;
    errno = former;
    return false;
}
