#include "mark.h"

#include <fcntl.h>

#include "software.h"

/* A new file often gets the inode number of one that was just removed. */
uint32_t mark_of(int directory, const char *path, const struct stat *status) {
    struct statx birth = {0};
    int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_STATX_DONT_SYNC;
    statx(directory, path, flags, STATX_BTIME, &birth);
    const uint64_t marks[] = {status->st_ino, birth.stx_btime.tv_sec, birth.stx_btime.tv_nsec};
    return software_digest(0, marks, birth.stx_mask & STATX_BTIME ? sizeof marks : sizeof *marks) | 1;
}
