/* Makes and removes an attempt's scratch directory, with the rights of its user. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "order.h"
#include "warden.h"

enum { DIRECTORY_FLAGS = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC, MAX_DEPTH = 64 };

static bool is_inherited;

static bool make_directories(char *path) {
    if (mkdir(path, 0700) == 0 || errno == EEXIST)
        return true;
    char *slash = strrchr(path, '/');
    if (errno != ENOENT || !slash || slash == path)
        return false;
    *slash = 0;
    bool made = make_directories(path);
    *slash = '/';
    return made && (mkdir(path, 0700) == 0 || errno == EEXIST);
}

/* No process has an inherited file open, and a new one costs far more than a write. */
static bool overwrite(int directory, const char *name, const char *content, size_t length) {
    int fd = openat(directory, name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat file;
    bool is_done = fd >= 0 && fstat(fd, &file) == 0 && file.st_mode == (S_IFREG | 0700) &&
                   file.st_nlink == 1 && write(fd, content, length) == (ssize_t)length &&
                   ((size_t)file.st_size <= length || ftruncate(fd, length) == 0);
    return close(fd) == 0 && is_done;
}

static bool write_file(int directory, struct value file) {
    const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    size_t length;
    const char *name = value_text(field(file, "name")) ?: "";
    const char *content = value_bytes(field(file, "content"), &length);
    if (is_inherited && overwrite(directory, name, content, length))
        return true;
    int fd = openat(directory, name, flags, 0700);
    if (fd < 0 && errno == EEXIST && unlinkat(directory, name, 0) == 0)
        fd = openat(directory, name, flags, 0700);
    if (fd < 0)
        return false;
    for (size_t done = 0; done < length;) {
        ssize_t written = write(fd, content + done, length - done);
        if (written < 0)
            return false;
        done += written;
    }
    return close(fd) == 0;
}

/* In a place like /var/tmp, someone else may have made it first, to swap the script. */
static bool is_ours(int directory) {
    struct stat own, probe = {.st_uid = geteuid()};
    if (fstat(directory, &own) < 0)
        return false;
    if (own.st_uid != probe.st_uid) { /* Some file systems show all of our files as another's. */
        int fd = openat(directory, ".probe", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd >= 0 && fstat(fd, &probe) == 0)
            unlinkat(directory, ".probe", 0);
        close(fd);
    }
    errno = EPERM;
    return own.st_uid == probe.st_uid;
}

bool scratch_make(const char *path, struct timespec *tmp_changed) {
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    int directory = make_directories(copy) ? open(path, DIRECTORY_FLAGS) : -1;
    if (directory < 0 || !is_ours(directory))
        return false;
    if (mkdirat(directory, "tmp", 0700) < 0 && errno != EEXIST)
        return false;
    struct stat tmp;
    if (fstatat(directory, "tmp", &tmp, AT_SYMLINK_NOFOLLOW) == 0)
        *tmp_changed = tmp.st_ctim;
    for (struct value file = {0}; value_next(order_field("files"), &file);)
        if (!write_file(directory, file))
            return false;
    return close(directory) == 0;
}

/* Follows no link and enters no other file system. What lies too deep is moved to the top, for the
   next pass, so that descriptors never run out. */
static bool remove_tree(int parent, const char *name, int top, int depth, unsigned *lifted) {
    int fd = openat(parent, name, DIRECTORY_FLAGS);
    if (fd < 0 && errno == EACCES && fchmodat(parent, name, 0700, 0) == 0)
        fd = openat(parent, name, DIRECTORY_FLAGS);
    if (fd < 0)
        return errno == ENOENT;
    struct stat found, root;
    top = depth ? top : fd;
    DIR *entries = NULL;
    if (fstat(fd, &found) == 0 && fstat(top, &root) == 0 && found.st_dev == root.st_dev)
        entries = fdopendir(fd);
    if (!entries) {
        close(fd);
        return false;
    }
    if ((found.st_mode & 0700) != 0700)
        fchmod(fd, 0700);
    for (struct dirent *entry; (entry = readdir(entries));) {
        const char *child = entry->d_name;
        if (!strcmp(child, ".") || !strcmp(child, "..") ||
            (entry->d_type != DT_DIR && unlinkat(fd, child, 0) == 0) ||
            unlinkat(fd, child, AT_REMOVEDIR) == 0)
            continue;
        if (depth < MAX_DEPTH) {
            remove_tree(fd, child, top, depth + 1, lifted);
        } else {
            char spare[32];
            snprintf(spare, sizeof spare, ".deep-%u", *lifted);
            *lifted += renameat(fd, child, top, spare) == 0;
        }
    }
    closedir(entries);
    return unlinkat(parent, name, AT_REMOVEDIR) == 0;
}

static bool remove_directory(int parent, const char *name) {
    for (unsigned lifted = 0, before = 0;; before = lifted) {
        if (remove_tree(parent, name, -1, 0, &lifted))
            return true;
        if (lifted == before)
            return false;
    }
}

bool scratch_remove(const char *path) {
    is_inherited = false;
    return !path || remove_directory(AT_FDCWD, path);
}

static const char *next_name(DIR *entries) {
    for (struct dirent *entry; (entry = readdir(entries));)
        if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."))
            return entry->d_name;
    return NULL;
}

bool scratch_has_results(const char *path) {
    char temporary[PATH_MAX];
    snprintf(temporary, sizeof temporary, "%s/tmp", path);
    DIR *entries = fdopendir(open(temporary, DIRECTORY_FLAGS));
    if (!entries)
        return false;
    bool found = next_name(entries);
    closedir(entries);
    return found;
}

static bool is_ordered(int directory, const char *name) {
    struct stat found;
    for (struct value file = {0}; value_next(order_field("files"), &file);)
        if (value_is(field(file, "name"), name))
            return fstatat(directory, name, &found, AT_SYMLINK_NOFOLLOW) == 0 &&
                   S_ISREG(found.st_mode);
    return false;
}

/* A change within one tick of the file system's clock leaves the time as it was. */
bool scratch_is_untouched(const char *path) {
    DIR *entries = path ? fdopendir(open(path, DIRECTORY_FLAGS)) : NULL;
    if (!entries)
        return false;
    struct stat top, tmp;
    struct timespec changed = start_tmp_changed();
    bool is_untouched = fstat(dirfd(entries), &top) == 0 && (top.st_mode & 0777) == 0700 &&
                        fstatat(dirfd(entries), "tmp", &tmp, AT_SYMLINK_NOFOLLOW) == 0 &&
                        tmp.st_mode == top.st_mode && tmp.st_gid == top.st_gid &&
                        tmp.st_ctim.tv_sec == changed.tv_sec &&
                        tmp.st_ctim.tv_nsec == changed.tv_nsec;
    for (const char *name; is_untouched && (name = next_name(entries));)
        is_untouched = !strcmp(name, "tmp") || is_ordered(dirfd(entries), name);
    closedir(entries);
    return is_untouched && !scratch_has_results(path);
}

void scratch_inherit(const char *earlier) {
    const char *path = order_text("scratch");
    is_inherited = path && scratch_is_untouched(earlier) && rename(earlier, path) == 0;
    if (!is_inherited)
        scratch_remove(earlier);
}

void scratch_trim(const char *path) {
    DIR *entries = fdopendir(open(path, DIRECTORY_FLAGS));
    if (!entries)
        return;
    for (const char *name; (name = next_name(entries));)
        if (strcmp(name, "tmp") && unlinkat(dirfd(entries), name, 0) < 0)
            remove_directory(dirfd(entries), name);
    closedir(entries);
}
