/* Takes a lock on a directory of a view to the master. FUSE passes on flock() only for files.
 * Refuses a lock that could hold on this node alone. */
#include <errno.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../lib/base/view_control.h"
#include "hook.h"
#include "stand_in.h"

static bool is_stand_in(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 && (status.st_mode == (S_IFIFO | STAND_IN_MODE) ||
                                       (status.st_mode == (S_IFREG | STAND_IN_MODE) && !status.st_nlink));
}

static int refuse(void) {
    static const char LINE[] =
        "bpspool: a moved program cannot lock a redirected file that other processes have open; "
        "let it open the file itself, or keep it on the script's host with --stay\n";
    static bool told;
    told = told || write(STDERR_FILENO, LINE, sizeof LINE - 1) > 0;
    errno = ENOLCK;
    return -1;
}

static bool is_directory_of_view(int fd) {
    struct stat status, control;
    return fstat(fd, &status) == 0 && S_ISDIR(status.st_mode) &&
           stat(VIEW_CONTROL, &control) == 0 && status.st_dev == control.st_dev;
}

/* The node's own lock comes too, for the sake of static programs here, which have no hook. */
EXPORTED int flock(int fd, int operation) {
    int former = errno;
    if (!(operation & LOCK_UN) && is_stand_in(fd))
        return refuse();
    bool is_remote = is_directory_of_view(fd);
    errno = former;
    int result = (int)syscall(SYS_flock, fd, operation);
    if (result < 0 || !is_remote || ioctl(fd, VIEW_FLOCK, (long)operation) == 0)
        return result;
    int error = errno;
    syscall(SYS_flock, fd, LOCK_UN);
    errno = error;
    return -1;
}
