/* The hook's own way to the kernel. No program sees these definitions.

   A library that the user has preloaded may wrap libc's functions of these names. The hook starts
   before it, and must not call it before its constructor has run. Nor are the hook's files any of its
   business: fakechroot would look for them elsewhere, and faketime would falsify the trace. */
#undef _FORTIFY_SOURCE /* It would define some of these inline. */
#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The hook has an open() and an fcntl() for programs, so the linker sends its own calls here. */
int __wrap_open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_LARGEFILE, mode);
}

int __wrap_fcntl(int fd, int command, long argument) { return (int)syscall(SYS_fcntl, fd, command, argument); }
int close(int fd) { return (int)syscall(SYS_close, fd); }
ssize_t read(int fd, void *bytes, size_t size) { return syscall(SYS_read, fd, bytes, size); }
int access(const char *path, int mode) { return (int)syscall(SYS_faccessat, AT_FDCWD, path, mode); }
int munmap(void *start, size_t size) { return (int)syscall(SYS_munmap, start, size); }
pid_t getpid(void) { return (pid_t)syscall(SYS_getpid); }
pid_t getppid(void) { return (pid_t)syscall(SYS_getppid); }

ssize_t readlink(const char *path, char *target, size_t size) {
    return syscall(SYS_readlinkat, AT_FDCWD, path, target, size);
}

/* Elsewhere libc's types are not the kernel's. */
#ifdef __LP64__
off_t lseek(int fd, off_t offset, int from) { return syscall(SYS_lseek, fd, offset, from); }

ssize_t pread(int fd, void *bytes, size_t size, off_t offset) {
    return syscall(SYS_pread64, fd, bytes, size, offset);
}

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset) {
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

int fstatat(int folder, const char *path, struct stat *status, int flags) {
    return (int)syscall(SYS_newfstatat, folder, path, status, flags);
}

int stat(const char *path, struct stat *status) {
    return (int)syscall(SYS_newfstatat, AT_FDCWD, path, status, 0);
}

int fstat(int fd, struct stat *status) { return (int)syscall(SYS_fstat, fd, status); }

#ifdef _STAT_VER /* Before glibc 2.33, its headers turn the last three into these. */
int __fxstatat(int version, int folder, const char *path, struct stat *status, int flags) {
    return (void)version, (int)syscall(SYS_newfstatat, folder, path, status, flags);
}

int __xstat(int version, const char *path, struct stat *status) {
    return __fxstatat(version, AT_FDCWD, path, status, 0);
}

int __fxstat(int version, int fd, struct stat *status) {
    return (void)version, (int)syscall(SYS_fstat, fd, status);
}
#endif
#endif
