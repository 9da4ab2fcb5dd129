/* Another process may learn from a new name, or from a message, that a program has got so far, and
 * then read its log. So the output goes first. open.c and datagrams.c have the other such calls. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hook.h"
#include "stand_in.h"

#define AFTER_OUTPUT(type, function, parameters, ...)                                              \
    EXPORTED type function parameters {                                                            \
        stand_in_flush(active_hook);                                                               \
        return WRAPPED(function)(__VA_ARGS__);                                                     \
    }

typedef const char *name;

AFTER_OUTPUT(int, creat, (name path, mode_t mode), path, mode)
AFTER_OUTPUT(int, creat64, (name path, mode_t mode), path, mode)
AFTER_OUTPUT(int, mkdir, (name path, mode_t mode), path, mode)
AFTER_OUTPUT(int, mkdirat, (int at, name path, mode_t mode), at, path, mode)
AFTER_OUTPUT(int, rename, (name old, name new), old, new)
AFTER_OUTPUT(int, renameat, (int from, name old, int to, name new), from, old, to, new)
AFTER_OUTPUT(int, renameat2, (int from, name old, int to, name new, unsigned how), from, old, to, new, how)
AFTER_OUTPUT(int, link, (name old, name new), old, new)
AFTER_OUTPUT(int, linkat, (int from, name old, int to, name new, int how), from, old, to, new, how)
AFTER_OUTPUT(int, symlink, (name target, name path), target, path)
AFTER_OUTPUT(int, symlinkat, (name target, int at, name path), target, at, path)
AFTER_OUTPUT(int, unlink, (name path), path)
AFTER_OUTPUT(int, unlinkat, (int at, name path, int how), at, path, how)
AFTER_OUTPUT(int, rmdir, (name path), path)
AFTER_OUTPUT(int, remove, (name path), path)
AFTER_OUTPUT(ssize_t, send, (int fd, const void *bytes, size_t size, int how), fd, bytes, size, how)
