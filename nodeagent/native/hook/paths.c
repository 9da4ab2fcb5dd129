/* Wraps the calls that take a path, apart from those of open.c and status.c. */
#undef _FORTIFY_SOURCE
#include "paths.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hook.h"
#include "output.h"

/* A new name may tell another process to read the log, and any path may be the log's own. */
bool objects_before(int folder, const char *path, int uses) {
    if (!active_hook || !path || !*path) return false;
    bool writes = (uses & USE_BITS) == USE_WRITE;
    (writes ? output_flush : output_flush_logs)(active_hook);
    return file_is_unshared(folder, path, uses) || (writes && !(uses & OF_LINK) && pid_file_is_anothers(folder, path));
}

bool objects_after(int folder, const char *path, int uses, int result) {
    if (!active_hook || (result < 0 && errno != ENOENT) || !path || !*path) return false;
    return shared_memory_is_elsewhere(folder, path, uses, result) ||
           (result >= 0 && (uses & ~OPENS) == USE_WRITE && pid_file_is_claimed(folder, path));
}

#define CHECKED(folder, path, uses, call)                                                          \
    ({                                                                                             \
        int result = objects_before(folder, path, uses) ? -1 : (int)(call);                        \
        objects_after(folder, path, uses, result) ? -1 : result;                                   \
    })

/* With raw calls, since signal handlers and memory allocators make these. */
#define RAW(name, parameters, folder, path, uses, ...)                                             \
    WRAPPER(int, name, parameters) { return CHECKED(folder, path, uses, syscall(__VA_ARGS__)); }

#define LIBCS(name, parameters, folder, path, uses, ...)                                           \
    WRAPPER(int, name, parameters) { return CHECKED(folder, path, uses, WRAPPED(name)(__VA_ARGS__)); }

typedef const char *text;
enum { HERE = AT_FDCWD, NAMES = USE_WRITE | OF_LINK };

RAW(access, (text path, int mode), HERE, path, USE_LOOK, SYS_faccessat, HERE, path, mode)
RAW(chdir, (text path), HERE, path, USE_LOOK, SYS_chdir, path)
LIBCS(faccessat, (int at, text path, int mode, int how), at, path, USE_LOOK, at, path, mode, how)
LIBCS(euidaccess, (text path, int mode), HERE, path, USE_LOOK, path, mode)
LIBCS(eaccess, (text path, int mode), HERE, path, USE_LOOK, path, mode)
LIBCS(truncate, (text path, off_t length), HERE, path, USE_WRITE, path, length)
LIBCS(truncate64, (text path, off64_t length), HERE, path, USE_WRITE, path, length)
RAW(mkdir, (text path, mode_t mode), HERE, path, USE_WRITE, SYS_mkdirat, HERE, path, mode)
RAW(mkdirat, (int at, text path, mode_t mode), at, path, USE_WRITE, SYS_mkdirat, at, path, mode)
RAW(symlink, (text target, text path), HERE, path, NAMES, SYS_symlinkat, target, HERE, path)
RAW(symlinkat, (text target, int at, text path), at, path, NAMES, SYS_symlinkat, target, at, path)
RAW(unlink, (text path), HERE, path, NAMES | REMOVES, SYS_unlinkat, HERE, path, 0)
RAW(unlinkat, (int at, text path, int how), at, path, NAMES | REMOVES, SYS_unlinkat, at, path, how)
RAW(rmdir, (text path), HERE, path, NAMES | REMOVES, SYS_unlinkat, HERE, path, AT_REMOVEDIR)
LIBCS(remove, (text path), HERE, path, NAMES | REMOVES, path)

#define OLD_AND_NEW(name, parameters, from, to, ...)                                               \
    WRAPPER(int, name, parameters) {                                                               \
        return objects_before(from, old, USE_LOOK | OF_LINK) ? -1 : CHECKED(to, new, NAMES, syscall(__VA_ARGS__)); \
    }

OLD_AND_NEW(rename, (text old, text new), HERE, HERE, SYS_renameat2, HERE, old, HERE, new, 0)
OLD_AND_NEW(renameat, (int from, text old, int to, text new), from, to, SYS_renameat2, from, old, to, new, 0)
OLD_AND_NEW(renameat2, (int from, text old, int to, text new, unsigned how), from, to,
            SYS_renameat2, from, old, to, new, how)
OLD_AND_NEW(link, (text old, text new), HERE, HERE, SYS_linkat, HERE, old, HERE, new, 0)
OLD_AND_NEW(linkat, (int from, text old, int to, text new, int how), from, to, SYS_linkat, from, old, to, new, how)

static bool objects_to_listing(int folder, const char *path) {
    return objects_before(folder, path, USE_LIST) || objects_after(folder, path, USE_LIST, 0);
}

#define LISTS(type, name, parameters, folder, path, failure, ...)                                  \
    WRAPPER(type, name, parameters) { return objects_to_listing(folder, path) ? failure : WRAPPED(name)(__VA_ARGS__); }

LISTS(DIR *, opendir, (text path), HERE, path, NULL, path)
LISTS(DIR *, fdopendir, (int fd), fd, ".", NULL, fd)
LISTS(int, scandir, (text path, void *found, void *takes, void *order), HERE, path, -1, path, found, takes, order)
LISTS(int, scandir64, (text path, void *found, void *takes, void *order), HERE, path, -1, path, found, takes, order)

/* The name is known only afterwards. No other host has it, but one may be told of it. */
#define TEMPORARY(type, name, parameters, failure, ...)                                            \
    WRAPPER(type, name, parameters) {                                                              \
        type made = WRAPPED(name)(__VA_ARGS__);                                                    \
        if (made != failure && active_hook) shared_memory_is_elsewhere(HERE, path, USE_WRITE, 0);    \
        return made;                                                                               \
    }

TEMPORARY(char *, mkdtemp, (char *path), NULL, path)
TEMPORARY(int, mkstemp, (char *path), -1, path)
TEMPORARY(int, mkstemp64, (char *path), -1, path)
TEMPORARY(int, mkostemp, (char *path, int flags), -1, path, flags)
TEMPORARY(int, mkostemp64, (char *path, int flags), -1, path, flags)
