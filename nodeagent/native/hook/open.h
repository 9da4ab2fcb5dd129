/* What open.c has others do, after a call that opens a file. */
#pragma once
#include <stdbool.h>

/* procfs.c: if the file describes a ghost, makes it describe the program. It keeps errno. */
void procfs_on_opened(int fd, const char *path);

/* shared_memory.c: call with errno as the try left it. If a file of /dev/shm was missing or may have
 * been created, and another host of the job has one of that name, this fails the job, says why, sets
 * errno and returns true. The caller then fails its call. */
bool shared_memory_is_elsewhere(const char *path, bool has_opened, bool may_create);

/* pid_files.c: for a file that may just have been created. If its name has this process's pid, and
 * another node has written it under the same pid, this does as the last one does. */
bool pid_file_is_shared(int fd, const char *path);

/* unshared_files.c: as for shared memory, if this node has no view and the script has another file there. */
bool file_is_unshared(const char *path, bool has_opened, bool writes);
