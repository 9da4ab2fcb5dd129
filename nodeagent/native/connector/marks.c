/* Tells whether two hosts of a job have the very same thing, as agents on one machine may. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "connector.h"

enum { BOOT_ID_LENGTH = 36 };

void mark_file(const struct stat *file, char mark[MARK_SIZE]) {
    char boot[BOOT_ID_LENGTH + 1] = "";
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (read(fd, boot, BOOT_ID_LENGTH) < 0)
        *boot = 0;
    close(fd);
    snprintf(mark, MARK_SIZE, "%s:%llx:%llx", boot, (unsigned long long)file->st_dev,
             (unsigned long long)file->st_ino);
}

const char *network_mark(void) {
    static char mark[MARK_SIZE];
    struct stat namespace = {0}; /* A kernel with no such file has one stack. */
    stat("/proc/self/ns/net", &namespace);
    mark_file(&namespace, mark);
    return mark;
}

bool shares_network(const char *mark) { return !strcmp(mark, network_mark()); }
