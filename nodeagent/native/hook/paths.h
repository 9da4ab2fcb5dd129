/* What is done around each call that takes a path, since the path may show which host this is. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "network.h"

/* The path starts from `folder`, as for openat(). `uses` is an enum use, and maybe these. */
enum {
    USE_BITS = 0xff,
    OF_LINK = 0x100, /* The call does not follow a symbolic link at the path's end. */
    OPENS = 0x200,   /* Its result is a descriptor. */
    REMOVES = 0x400,
};

/* Each of these returns true if the call is to fail. It has then failed the job, said why, and set
 * errno, which it keeps otherwise. After a call, errno must be as that left it. */

/* paths.c */
bool objects_before(int folder, const char *path, int uses);
bool objects_after(int folder, const char *path, int uses, int result);

/* unshared_files.c, before: this node has no view, and the script has something else there. */
bool file_is_unshared(int folder, const char *path, int uses);

/* pid_files.c, before and after a write: the path has this process's pid, and so has another process. */
bool pid_file_is_anothers(int folder, const char *path);
bool pid_file_is_claimed(int folder, const char *path);

/* shared_memory.c, after: another host of the job has that name in /dev/shm. */
bool shared_memory_is_elsewhere(int folder, const char *path, int uses, int result);

/* real_path.c: writes the absolute path with no link in it, for which it needs twice PATH_MAX bytes.
 * Returns the length of its nearest directory that exists, or -1 if what exists of it fails the test.
 * It changes errno. */
typedef bool place_test(const char *path, dev_t device);
ssize_t find_real_path(char *path, int folder, const char *given, int uses, place_test *is_wanted);

/* Gives `ask` room for a use and such a path. A signal handler's stack would be too small. */
typedef bool path_question(char *subject, int folder, const char *path, int uses, int result);
bool with_room_for_subject(path_question *ask, int folder, const char *path, int uses, int result);

/* Whether the file has been made since the job came to this node. */
bool is_new(const char *path);

/* procfs.c. If the file describes a ghost, the second makes it describe the program, and keeps errno. */
bool is_ghost(pid_t pid);
void procfs_on_opened(int fd, const char *path);
