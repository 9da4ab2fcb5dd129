/* Open files: software is read from the node's disk, and all else goes through sshfs. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "identity.h"
#include "lens.h"

enum { OPENED_BY_EXEC = 040 };

struct file {
    struct file *next, *previous; /* As insque() wants them. */
    char *path;
    int local; /* -1 if it is remote. */
    int holders;
    bool watched, is_directory;
    uint32_t mark;
    struct stat status; /* Of a local one. */
    struct fuse_file_info remote;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct file files;

static struct file *file_of(opened info) { return (struct file *)(uintptr_t)info->fh; }

opened files_remote(opened info) {
    struct file *file = info ? file_of(info) : NULL;
    return file && file->local < 0 && !file->is_directory ? &file->remote : NULL;
}

static int status_of(struct file *file, struct stat *status) {
    *status = file->status;
    return file->local < 0 ? fuse_fs_getattr(sshfs, NULL, status, &file->remote) : 0;
}

int files_status(opened info, struct stat *status) { return status_of(file_of(info), status); }

/* libfuse renames an open file in place of removing it, and it learns of a close only later. Such
   leftovers would get in the way of the script's rmdir, so the master's file is really removed. */
bool files_is_hidden(const char *path) { return strncmp(basename(path), ".fuse_hidden", 12) == 0; }

bool files_hold_hidden(const char *path, opened held) {
    pthread_mutex_lock(&lock);
    struct file *file = files.next;
    while (file && strcmp(file->path, path) != 0)
        file = file->next;
    if (file) {
        file->holders++;
        held->fh = (uintptr_t)file;
    }
    pthread_mutex_unlock(&lock);
    return file;
}

int files_hidden_status(const char *path, struct stat *status) {
    struct fuse_file_info held;
    if (!files_hold_hidden(path, &held))
        return -ENOENT;
    int error = files_status(&held, status);
    files_release(path, &held);
    return error;
}

char *files_path(opened info) {
    pthread_mutex_lock(&lock);
    char *path = strdup(file_of(info)->path);
    pthread_mutex_unlock(&lock);
    return path;
}

int files_former_status(uint32_t mark, struct stat *status) {
    pthread_mutex_lock(&lock);
    struct file *file = files.next;
    while (file && file->mark != mark)
        file = file->next;
    int error = file ? status_of(file, status) : -ENOENT;
    pthread_mutex_unlock(&lock);
    return error;
}

void files_set_mark(opened info, uint32_t mark) { file_of(info)->mark = mark; }

void files_renamed(const char *from, const char *to) {
    pthread_mutex_lock(&lock);
    for (struct file *file = files.next; file; file = file->next) {
        char *path;
        if (path_within(file->path, from) &&
            asprintf(&path, "%s%s", to, file->path + strlen(from)) >= 0) {
            free(file->path);
            file->path = path;
        }
    }
    pthread_mutex_unlock(&lock);
}

static void close_file(struct file *file) {
    if (file->local >= 0)
        close(file->local);
    else if (!file->is_directory)
        fuse_fs_release(sshfs, NULL, &file->remote);
}

static int enlist(struct file found, const char *path, opened info) {
    struct file *file = malloc(sizeof *file);
    if (!file || !(found.path = strdup(path))) {
        free(file);
        close_file(&found);
        return -ENOMEM;
    }
    *file = found;
    file->holders = 1;
    info->fh = (uintptr_t)file;
    pthread_mutex_lock(&lock);
    insque(file, &files);
    pthread_mutex_unlock(&lock);
    return 0;
}

int files_open_directory(const char *path, opened info) {
    return enlist((struct file){.local = -1, .is_directory = true}, path, info);
}

static bool is_library(const char *path) {
    const char *suffix = strstr(basename(path), ".so");
    return suffix && (!suffix[3] || suffix[3] == '.');
}

static int on_open(const char *path, opened info) {
    if (files_is_hidden(path)) /* By way of /proc/PID/fd. */
        return files_hold_hidden(path, info) ? 0 : -ENOENT;
    struct file file = {.local = -1, .watched = memory_was_watched(path), .mark = kernel_mark()};
    struct facts facts = {0};
    bool reads = (info->flags & (O_ACCMODE | O_TRUNC)) == O_RDONLY;
    if (reads && (file.watched || info->flags & OPENED_BY_EXEC || is_library(path)))
        facts = memory_facts(path);
    if (facts.version && facts.readable && S_ISREG(facts.status.st_mode))
        file.local = cache_open(path, &facts);
    file.status = facts.status;
    file.remote.flags = info->flags;
    int error = file.local < 0 ? fuse_fs_open(sshfs, path, &file.remote) : 0;
    if (!reads)
        memory_touch(path);
    if (error)
        return error;
    kernel_amendment.only_reads = reads;
    info->keep_cache = memory_reopens(path, file.local < 0 ? 0 : facts.version);
    return enlist(file, path, info);
}

static int on_create(const char *path, mode_t mode, opened info) {
    struct file file = {.local = -1, .remote.flags = info->flags};
    int error = fuse_fs_create(sshfs, path, mode, &file.remote);
    memory_touch(path);
    /* SFTP has no word for it, and locks that are made of files depend on it. */
    if (error == -EPERM && info->flags & O_EXCL && !memory_facts(path).error)
        return -EEXIST;
    memory_reopens(path, 0);
    return error ? error : enlist(file, path, info);
}

static int on_read(const char *path, char *bytes, size_t length, off_t at, opened info) {
    if (files_remote(info))
        return fuse_fs_read(sshfs, path, bytes, length, at, files_remote(info));
    ssize_t done = pread(file_of(info)->local, bytes, length, at);
    return done < 0 ? -errno : done;
}

static int on_write(const char *path, const char *bytes, size_t length, off_t at, opened info) {
    int done = fuse_fs_write(sshfs, path, bytes, length, at, files_remote(info));
    if (file_of(info)->watched)
        memory_doubt();
    return done;
}

static int on_flush(const char *path, opened info) {
    int error = files_remote(info) ? fuse_fs_flush(sshfs, path, files_remote(info)) : 0;
    locks_flush(info);
    return error;
}

static int on_fsync(const char *path, int only_data, opened info) {
    return files_remote(info) ? fuse_fs_fsync(sshfs, path, only_data, files_remote(info)) : 0;
}

int files_release(const char *path, opened info) {
    (void)path;
    struct file *file = file_of(info);
    pthread_mutex_lock(&lock);
    bool is_held = --file->holders > 0;
    if (!is_held)
        remque(file);
    pthread_mutex_unlock(&lock);
    if (is_held)
        return 0;
    locks_release(info);
    close_file(file);
    free(file->path);
    free(file);
    return 0;
}

void files_install(struct fuse_operations *operations) {
    operations->open = on_open;
    operations->create = on_create;
    operations->read = on_read;
    operations->write = on_write;
    operations->flush = on_flush;
    operations->fsync = on_fsync;
    operations->release = files_release;
}
