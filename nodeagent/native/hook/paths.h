/* What is done around each call that takes a path, since the path may show which host this is. */
#pragma once
#include <stdbool.h>

#include "network.h"

/* The path starts from `folder`, as for openat(). `uses` is an enum use, and maybe this. */
enum { OF_LINK = 0x100 /* The call does not follow a symbolic link at the path's end. */ };

/* Each of these returns true if the call is to fail. It has then failed the job, said why, and set
 * errno, which it keeps otherwise. After a call, errno must be as that left it. */

/* paths.c */
bool objects_before(int folder, const char *path, int uses);
bool objects_after(int folder, const char *path, int uses, bool has_succeeded);

/* unshared_files.c, before: this node has no view, and the script has something else there. */
bool file_is_unshared(int folder, const char *path, int uses);

/* pid_files.c, before and after a write: the path has this process's pid, and so has another process. */
bool pid_file_is_anothers(int folder, const char *path);
bool pid_file_is_claimed(int folder, const char *path);

/* shared_memory.c, after: another host of the job has that name in /dev/shm. */
bool shared_memory_is_elsewhere(int folder, const char *path, enum use use, bool has_succeeded);
void shared_memory_note_chdir(void);

/* pid_files.c: whether this is a pid namespace of the job's. */
bool has_jobs_pids(void);

/* procfs.c. If the file describes a ghost, the second makes it describe the program, and keeps errno. */
bool is_ghost(pid_t pid);
void procfs_on_opened(int fd, const char *path);
