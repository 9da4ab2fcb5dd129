/* The operations on names and attributes, and the module's entry point. */
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lens.h"
#include "view.h"

enum { UNKNOWN_INODE = 0x7fffffff }; /* glibc would skip an entry with 0. */

struct fuse_fs *sshfs;

static int on_getattr(const char *path, struct stat *status, opened file) {
    if (!path)
        return files_status(file, status);
    if (strcmp(strrchr(path, '/'), VIEW_DOORBELL) == 0) {
        landmarks_end_building();
        memory_refresh();
        return -ENOENT;
    }
    if (files_is_hidden(path))
        return files_hidden_status(path, status);
    if (landmarks_stand_in(path, false, status))
        return 0;
    struct facts facts = memory_facts(path);
    uint32_t mark = kernel_mark();
    if (mark && mark != facts.mark && files_former_status(mark, status) == 0)
        return 0;
    if (file && !mark) /* It has just been created. */
        files_set_mark(file, facts.mark);
    kernel_amendment = (struct amendment){.lease = memory_lease(path, &facts), .mark = facts.mark};
    *status = facts.status;
    bool lacking = facts.error == -ENOENT || facts.error == -EACCES;
    return lacking && landmarks_stand_in(path, true, status) ? 0 : facts.error;
}

/* Every chdir asks, so the common answer comes from memory. */
static int on_access(const char *path, int mode) {
    struct stat status;
    int error = on_getattr(path, &status, NULL);
    mode_t wanted = mode << (status.st_uid == geteuid() ? 6 : 0);
    if (error || !mode || (!(mode & W_OK) && (status.st_mode & wanted) == wanted))
        return error;
    return master_ask(ASIDE_ACCESS, path, (int64_t[ASIDE_ARGUMENTS]){mode}, NULL);
}

static int on_readlink(const char *path, char *target, size_t room) {
    struct text text;
    int error = memory_text(path, &text);
    snprintf(target, room, "%s", error ? "" : text.bytes);
    free(text.bytes);
    return error;
}

static int on_opendir(const char *path, opened directory) {
    struct facts facts = memory_facts(path);
    if (facts.error || !facts.readable)
        return facts.error ? facts.error : -EACCES;
    return files_open_directory(path, directory);
}

static int on_readdir(const char *path, void *list, fuse_filler add, off_t at, opened directory,
                      int flags) {
    (void)path, (void)at, (void)flags;
    struct text text = {0};
    char *present = files_path(directory);
    int error = present ? memory_text(present, &text) : -ENOMEM;
    free(present);
    for (size_t i = 0; !error && i < text.length; i += strlen(text.bytes + i + 1) + 2) {
        struct stat status = {.st_mode = DTTOIF(text.bytes[i]), .st_ino = UNKNOWN_INODE};
        add(list, text.bytes + i + 1, &status, 0, 0);
    }
    free(text.bytes);
    return error;
}

static int touching(const char *path, int error) {
    memory_touch(path);
    return error;
}

/* There is no path while an open file is being truncated, which sets its time anyway. The owner and
   times of a removed file matter to nobody. */
static bool has_name(const char *path) { return path && !files_is_hidden(path); }

static int on_mknod(const char *path, mode_t mode, dev_t device) {
    (void)device;
    return touching(path, master_ask(ASIDE_MKNOD, path, (int64_t[ASIDE_ARGUMENTS]){mode}, NULL));
}

static int on_mkdir(const char *path, mode_t mode) {
    return touching(path, fuse_fs_mkdir(sshfs, path, mode));
}

static int on_unlink(const char *path) {
    return files_is_hidden(path) ? 0 : touching(path, fuse_fs_unlink(sshfs, path));
}

static int on_rmdir(const char *path) { return touching(path, fuse_fs_rmdir(sshfs, path)); }

static int on_symlink(const char *target, const char *path) {
    return touching(path, fuse_fs_symlink(sshfs, target, path));
}

/* SFTP has no flags for it, and gives one error for a full directory and for another device. */
static int rename_on_master(const char *from, const char *to, unsigned flags) {
    char *both;
    if (flags & ~RENAME_NOREPLACE)
        return -EINVAL;
    if (asprintf(&both, "%s%s", from, to) < 0)
        return -ENOMEM;
    int error = master_ask(ASIDE_RENAME, both, (int64_t[ASIDE_ARGUMENTS]){flags, strlen(from)}, NULL);
    free(both);
    return error;
}

static int on_rename(const char *from, const char *to, unsigned flags) {
    int error = files_is_hidden(to) ? on_unlink(from) : rename_on_master(from, to, flags);
    if (!error)
        files_renamed(from, to);
    return touching(NULL, error);
}

static int on_link(const char *from, const char *to) {
    return touching(to, fuse_fs_link(sshfs, from, to));
}

static int on_chmod(const char *path, mode_t mode, opened file) {
    struct fuse_file_info held;
    if (!path || !files_is_hidden(path) || !files_hold_hidden(path, &held))
        return touching(path, fuse_fs_chmod(sshfs, path, mode, files_remote(file)));
    int error = fuse_fs_chmod(sshfs, path, mode, files_remote(&held));
    files_release(path, &held);
    return error;
}

static int on_chown(const char *path, uid_t uid, gid_t gid, opened file) {
    (void)file;
    const int64_t given[ASIDE_ARGUMENTS] = {uid, gid};
    return has_name(path) ? touching(path, master_ask(ASIDE_OWNER, path, given, NULL)) : 0;
}

static int on_truncate(const char *path, off_t size, opened file) {
    return touching(path, fuse_fs_truncate(sshfs, path, size, files_remote(file)));
}

static int on_utimens(const char *path, const struct timespec times[2], opened file) {
    (void)file;
    const int64_t given[] = {times[0].tv_sec, times[0].tv_nsec, times[1].tv_sec, times[1].tv_nsec};
    return has_name(path) ? touching(path, master_ask(ASIDE_TIMES, path, given, NULL)) : 0;
}

static int on_statfs(const char *path, struct statvfs *status) {
    return fuse_fs_statfs(sshfs, path, status);
}

static void *on_init(struct fuse_conn_info *connection, struct fuse_config *configuration) {
    fuse_fs_init(sshfs, connection, configuration);
    configuration->use_ino = 1;
    connection->time_gran = 1; /* sshfs has the kernel cut times to whole seconds. */
    /* With it, every read() would ask the master whether the file has changed. */
    connection->want &= ~FUSE_CAP_AUTO_INVAL_DATA;
    connection->want &= ~FUSE_CAP_SPLICE_READ; /* kernel.c must see each request. */
    return NULL;
}

static struct fuse_fs *stack_on(void *arguments, struct fuse_fs *below[]) {
    (void)arguments;
    struct fuse_operations operations = {
        .init = on_init,
        .getattr = on_getattr,
        .access = on_access,
        .readlink = on_readlink,
        .opendir = on_opendir,
        .readdir = on_readdir,
        .releasedir = files_release,
        .mknod = on_mknod,
        .mkdir = on_mkdir,
        .unlink = on_unlink,
        .rmdir = on_rmdir,
        .symlink = on_symlink,
        .rename = on_rename,
        .link = on_link,
        .chmod = on_chmod,
        .chown = on_chown,
        .truncate = on_truncate,
        .utimens = on_utimens,
        .statfs = on_statfs,
    };
    files_install(&operations);
    landmarks_load();
    sshfs = below[0];
    return fuse_fs_new(&operations, sizeof operations, NULL);
}

__attribute__((visibility("default"))) struct fuse_fs *(*fuse_module_lens_factory)(
    void *, struct fuse_fs *[]) = stack_on;
