/* The hook's own way to the kernel. No program sees these definitions.

   A library that the user has preloaded may wrap libc's functions of these names. The hook starts
   before it, and must not call it before its constructor has run. Nor are the hook's files any of its
   business: fakechroot would look for them elsewhere, and faketime would falsify the trace. */
#undef _FORTIFY_SOURCE /* It would define some of these inline. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The hook has functions of the names with this prefix for programs, so the linker sends its own
   calls here (hatch_build.py). */
int __wrap_open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_LARGEFILE, mode);
}

int __wrap_fcntl(int fd, int command, long argument) { return (int)syscall(SYS_fcntl, fd, command, argument); }
int __wrap_close(int fd) { return (int)syscall(SYS_close, fd); }
ssize_t __wrap_write(int fd, const void *bytes, size_t size) { return syscall(SYS_write, fd, bytes, size); }
int __wrap_dup2(int old, int new) { return old == new ? new : (int)syscall(SYS_dup3, old, new, 0); }
int __wrap_access(const char *path, int mode) { return (int)syscall(SYS_faccessat, AT_FDCWD, path, mode); }
int __wrap_unlink(const char *path) { return (int)syscall(SYS_unlinkat, AT_FDCWD, path, 0); }
int __wrap_symlink(const char *target, const char *path) { return (int)syscall(SYS_symlinkat, target, AT_FDCWD, path); }

/* Only a program that has changed its effective ids needs the flags, and Linux 5.8 for them. */
int __wrap_faccessat(int folder, const char *path, int mode, int flags) {
    enum { FACCESSAT2 = 439 };
    int result = (int)syscall(FACCESSAT2, folder, path, mode, flags);
    if (result == 0 || (errno != ENOSYS && errno != EPERM)) return result;
    return (int)syscall(SYS_faccessat, folder, path, mode);
}

ssize_t read(int fd, void *bytes, size_t size) { return syscall(SYS_read, fd, bytes, size); }
int munmap(void *start, size_t size) { return (int)syscall(SYS_munmap, start, size); }
pid_t getpid(void) { return (pid_t)syscall(SYS_getpid); }
pid_t getppid(void) { return (pid_t)syscall(SYS_getppid); }

ssize_t readlink(const char *path, char *target, size_t size) {
    return syscall(SYS_readlinkat, AT_FDCWD, path, target, size);
}

/* Elsewhere libc's types are not the kernel's. */
#ifdef __LP64__
off_t __wrap_lseek(int fd, off_t offset, int from) { return syscall(SYS_lseek, fd, offset, from); }

ssize_t pread(int fd, void *bytes, size_t size, off_t offset) {
    return syscall(SYS_pread64, fd, bytes, size, offset);
}

ssize_t __wrap_pwrite(int fd, const void *bytes, size_t size, off_t offset) {
    return syscall(SYS_pwrite64, fd, bytes, size, offset);
}

void *mmap(void *start, size_t size, int protection, int flags, int fd, off_t offset) {
    return (void *)syscall(SYS_mmap, start, size, protection, flags, fd, offset);
}

int getrlimit(__rlimit_resource_t resource, struct rlimit *limit) {
    return (int)syscall(SYS_prlimit64, 0, resource, NULL, limit);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    return (int)syscall(SYS_clock_gettime, clock, time);
}

int __wrap_fstatat(int folder, const char *path, struct stat *status, int flags) {
    return (int)syscall(SYS_newfstatat, folder, path, status, flags);
}

int __wrap_stat(const char *path, struct stat *status) {
    return (int)syscall(SYS_newfstatat, AT_FDCWD, path, status, 0);
}

int __wrap_fstat(int fd, struct stat *status) { return (int)syscall(SYS_fstat, fd, status); }

#ifdef _STAT_VER /* Before glibc 2.33, its headers turn the last three into these. */
int __wrap___fxstatat(int version, int folder, const char *path, struct stat *status, int flags) {
    return (void)version, (int)syscall(SYS_newfstatat, folder, path, status, flags);
}

int __wrap___xstat(int version, const char *path, struct stat *status) {
    return __wrap___fxstatat(version, AT_FDCWD, path, status, 0);
}

int __wrap___fxstat(int version, int fd, struct stat *status) {
    return (void)version, (int)syscall(SYS_fstat, fd, status);
}
#endif
#endif
