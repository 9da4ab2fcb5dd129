/* The part of libfuse 3's binary interface that a stacked module needs, so that building bpspool
   takes no headers but libc's. sshfs has the library loaded already. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

struct fuse_file_info {
    int flags;
    unsigned writepage : 1, direct_io : 1, keep_cache : 1, other_bits : 29;
    unsigned padding[2];
    uint64_t fh, lock_owner;
    uint64_t rest[4]; /* Later versions are this long. Never copy libfuse's own as a whole. */
};

struct fuse_conn_info {
    unsigned major, minor, max_write, max_read, max_readahead, capable, want;
    unsigned max_background, congestion_threshold, time_gran;
};
enum { FUSE_CAP_SPLICE_READ = 1 << 9, FUSE_CAP_AUTO_INVAL_DATA = 1 << 12 };

struct fuse_config {
    int owner_and_mode[6];
    double entry_timeout, negative_timeout, attr_timeout;
    int intr, intr_signal, remember, hard_remove, use_ino;
};

typedef struct fuse_file_info *opened;
typedef int (*fuse_filler)(void *, const char *name, const struct stat *, off_t, int flags);

struct fuse_operations {
    int (*getattr)(const char *, struct stat *, opened);
    int (*readlink)(const char *, char *, size_t);
    int (*mknod)(const char *, mode_t, dev_t);
    int (*mkdir)(const char *, mode_t);
    int (*unlink)(const char *);
    int (*rmdir)(const char *);
    int (*symlink)(const char *, const char *);
    int (*rename)(const char *, const char *, unsigned);
    int (*link)(const char *, const char *);
    int (*chmod)(const char *, mode_t, opened);
    int (*chown)(const char *, uid_t, gid_t, opened);
    int (*truncate)(const char *, off_t, opened);
    int (*open)(const char *, opened);
    int (*read)(const char *, char *, size_t, off_t, opened);
    int (*write)(const char *, const char *, size_t, off_t, opened);
    int (*statfs)(const char *, struct statvfs *);
    int (*flush)(const char *, opened);
    int (*release)(const char *, opened);
    int (*fsync)(const char *, int, opened);
    void *extended_attributes[4];
    int (*opendir)(const char *, opened);
    int (*readdir)(const char *, void *, fuse_filler, off_t, opened, int);
    int (*releasedir)(const char *, opened);
    void *fsyncdir;
    void *(*init)(struct fuse_conn_info *, struct fuse_config *);
    void *destroy;
    int (*access)(const char *, int);
    int (*create)(const char *, mode_t, opened);
    void *lock;
    int (*utimens)(const char *, const struct timespec[2], opened);
};

/* Its start. The calls below work only in libfuse's own threads, and sshfs's operations in any. */
struct fuse_fs {
    struct fuse_operations operations;
};

#pragma GCC visibility push(default)
struct fuse_fs *fuse_fs_new(const struct fuse_operations *, size_t, void *);
void fuse_fs_init(struct fuse_fs *, struct fuse_conn_info *, struct fuse_config *);
int fuse_fs_getattr(struct fuse_fs *, const char *, struct stat *, opened);
int fuse_fs_readlink(struct fuse_fs *, const char *, char *, size_t);
int fuse_fs_mkdir(struct fuse_fs *, const char *, mode_t);
int fuse_fs_unlink(struct fuse_fs *, const char *);
int fuse_fs_rmdir(struct fuse_fs *, const char *);
int fuse_fs_symlink(struct fuse_fs *, const char *, const char *);
int fuse_fs_link(struct fuse_fs *, const char *, const char *);
int fuse_fs_chmod(struct fuse_fs *, const char *, mode_t, opened);
int fuse_fs_truncate(struct fuse_fs *, const char *, off_t, opened);
int fuse_fs_open(struct fuse_fs *, const char *, opened);
int fuse_fs_create(struct fuse_fs *, const char *, mode_t, opened);
int fuse_fs_read(struct fuse_fs *, const char *, char *, size_t, off_t, opened);
int fuse_fs_write(struct fuse_fs *, const char *, const char *, size_t, off_t, opened);
int fuse_fs_statfs(struct fuse_fs *, const char *, struct statvfs *);
int fuse_fs_flush(struct fuse_fs *, const char *, opened);
int fuse_fs_release(struct fuse_fs *, const char *, opened);
int fuse_fs_fsync(struct fuse_fs *, const char *, int, opened);
int fuse_fs_opendir(struct fuse_fs *, const char *, opened);
int fuse_fs_readdir(struct fuse_fs *, const char *, void *, fuse_filler, off_t, opened, int);
int fuse_fs_releasedir(struct fuse_fs *, const char *, opened);
#pragma GCC visibility pop
