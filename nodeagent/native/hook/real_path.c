/* Finds where a path leads, also one that does not exist. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "executable.h"
#include "paths.h"

enum { LINKS_MAX = 8 };

static ssize_t read_real_path(const char *path, char *real) {
    char link[DESCRIPTOR_PATH_SIZE];
    int fd = open(path, O_PATH | O_CLOEXEC);
    if (fd < 0) return -1;
    descriptor_path(link, fd);
    ssize_t length = readlink(link, real, PATH_MAX);
    close(fd);
    return length == 1 ? 0 : length;
}

static ssize_t resolve(char *path, place_test *is_wanted) {
    char *target = path + PATH_MAX, *end = strchr(path, 0);
    struct stat status;
    for (int links = 0; links < LINKS_MAX && end;) {
        char cut = *end;
        *end = 0;
        const char *part = *path ? path : "/";
        bool exists = stat(part, &status) == 0;
        if (exists ? !is_wanted(part, status.st_dev) : errno != ENOENT) return -1;
        ssize_t length = exists ? read_real_path(part, target) : readlink(part, target, PATH_MAX);
        char *slash = strrchr(path, '/'), *start = exists || *target == '/' ? path : slash + 1;
        *end = cut;
        if (length < 0) {
            end = slash;
            continue;
        }
        if (start - path + length + strlen(end) >= PATH_MAX) return -1;
        memmove(start + length, end, strlen(end) + 1);
        memcpy(start, target, length);
        if (exists) return S_ISDIR(status.st_mode) ? length : (char *)memrchr(path, '/', length) - path;
        end = strchr(path, 0);
        links++;
    }
    return -1;
}

ssize_t find_real_path(char *path, int folder, const char *given, int uses, place_test *is_wanted) {
    char *end = *given == '/' ? path : folder < 0 ? stpcpy(path, "/proc/self/cwd") : descriptor_path(path, folder);
    if (strlen(given) >= PATH_MAX - DESCRIPTOR_PATH_SIZE) return -1;
    stpcpy(stpcpy(end, end > path ? "/" : ""), given);
    return uses & OF_LINK && readlink(path, &(char){0}, 1) > 0 ? -1 : resolve(path, is_wanted);
}

bool with_room_for_subject(path_question *ask, int folder, const char *path, int uses, int result) {
    enum { ROOM = 1 + 2 * PATH_MAX };
    char *subject = mmap(NULL, ROOM, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (subject == MAP_FAILED) return false;
    *subject = uses & USE_BITS;
    bool answer = ask(subject, folder, path, uses, result);
    munmap(subject, ROOM);
    return answer;
}
