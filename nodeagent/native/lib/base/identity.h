/* Tells whether two hosts mean the same file. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

struct identity {
    char boot[36]; /* Device numbers mean something only to the kernel that gave them out. */
    uint32_t mode;
    uint64_t device, inode, size, links;
    uint64_t networked;
};

bool is_networked(const char *path);

/* Describes the file at `path`, whose stat is `status`. */
struct identity identity_of(const char *path, const struct stat *status);

bool identity_same(const struct identity *one, const struct identity *other);

/* Whether both hosts reach the file through one kernel, as containers on one machine do. */
bool identity_one_kernel(const struct identity *one, const struct identity *other);

/* Drops what a network file system remembers here of an absolute path and its directory. */
void revalidate(const char *path);

/* Whether `path` is `tree` or lies below it, by their names. */
bool path_within(const char *path, const char *tree);

/* A path to whatever this process's descriptor refers to, valid until the next call. */
const char *proc_fd_path(int fd);
