#include "full_disk.h"

#include <sys/statvfs.h>

/* A refused write leaves a little room, and a small disk is not full for being small. */
enum { NEARLY_FULL = 1 << 20, SMALLEST_PART = 50 };

bool disk_is_full(const char *path) {
    struct statvfs disk;
    if (statvfs(path, &disk) < 0 || disk.f_flag & ST_RDONLY) return false;
    bool lacks_bytes = disk.f_bavail * disk.f_frsize < NEARLY_FULL &&
                       disk.f_bavail * SMALLEST_PART < disk.f_blocks;
    return lacks_bytes || (disk.f_files > 0 && !disk.f_favail);
}
