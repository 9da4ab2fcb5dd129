/* Tells what the kernel would make of a file, without running it. */
#pragma once
#include <limits.h>
#include <stdbool.h>

enum format {
    FORMAT_DYNAMIC,
    FORMAT_STATIC,
    FORMAT_OTHER_LIBC, /* Dynamic, but its linker may be unable to load the hook. */
    FORMAT_SCRIPT,
    FORMAT_PRIVILEGED,
    FORMAT_UNREADABLE,
    FORMAT_UNKNOWN, /* The exec fails, unless binfmt_misc or a compatibility mode takes it. */
};

enum { HEAD_SIZE = 256 }; /* As much of a #! line as the kernel reads. */

struct executable {
    enum format format;
    char *interpreter, *option; /* From the #! line, or the dynamic linker. Both are in `head`. */
    char head[HEAD_SIZE + 1];
    char resolved[PATH_MAX];
};

/* 0 if the file is one that the caller may execute, or else the errno that exec gives. */
int executable_check(const char *path);

/* The same, and on success fills `file`. */
int executable_inspect(struct executable *file, const char *path);

/* Whether its system calls pass the hook by, since it is static, has another libc, or was written in Go. */
bool executable_makes_own_calls(const char *path);

/* Whether the program of this very process was written in Go. It makes no system call. */
bool executable_is_running_go(void);

/* Calls `attempt` on each place for the name along a PATH, as execvp does, until it returns 0 or
 * an errno that ends the search. Returns that, or the errno of the whole search. */
int executable_search(const char *name, const char *search_path,
                      int (*attempt)(const char *path, void *context), void *context);

/* Writes /proc/self/fd/FD, and returns the end of it. */
enum { DESCRIPTOR_PATH_SIZE = 32 };
char *descriptor_path(char *path, int fd);

const char *base_name(const char *path);
