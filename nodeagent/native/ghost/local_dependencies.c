#include "local_dependencies.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "channel.h"
#include "control.h"
#include "program.h"
#include "procfs.h"
#include "stream.h"

#define COUNT(array) (sizeof array / sizeof *array)

enum { SOCKETS_MAX = 1024 };

/* Each format reads the inode, and a field that is `open` if others can reach the socket. */
static const struct {
    const char *path, *format;
    unsigned open;
} SOCKET_LISTS[] = {
    {"/proc/net/unix", "%*s %*s %*s %x %*s %*s %lu", 0x10000},
    {"/proc/net/tcp", "%*s %*s %*s %x %*s %*s %*s %*s %*s %lu", 0x0A},
    {"/proc/net/tcp6", "%*s %*s %*s %x %*s %*s %*s %*s %*s %lu", 0x0A},
    {"/proc/net/udp", "%*s %*s %*s %x %*s %*s %*s %*s %*s %lu", 0x07},
    {"/proc/net/udp6", "%*s %*s %*s %x %*s %*s %*s %*s %*s %lu", 0x07},
};

struct held_sockets {
    unsigned long sockets[SOCKETS_MAX];
    size_t count;
};

/* shm_open and sem_open take names, which are files in /dev/shm. */
static bool names_shared_memory(const char *text) {
    const char *name = strrchr(text, '=') ? strrchr(text, '=') + 1 : text;
    char path[NAME_MAX + 16];
    struct stat status;
    name += *name == '/';
    if (strlen(name) > NAME_MAX || strchr(name, '/'))
        return false;
    for (int semaphore = 0; semaphore < 2; semaphore++) {
        snprintf(path, sizeof path, "/dev/shm/%s%s", semaphore ? "sem." : "", name);
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == getuid())
            return true;
    }
    return false;
}

static const char *hint_in(const char *text) {
    for (struct table_entry word = {0}; table_next(&program.table, TABLE_DEPENDENCY_HINT, &word);)
        if (strstr(text, word.text))
            return word.heading;
    return NULL;
}

static bool note_inherited(pid_t pid, int fd, const char *target, void *context) {
    (void)pid, (void)context;
    int flags = fcntl(fd, F_GETFL);
    bool nameless = strstr(target, " (deleted)") && (flags & O_ACCMODE) == O_RDWR && fd > 2;
    if (fcntl(fd, F_GETFD) != 0)
        return true;
    if (nameless || !strncmp(target, "/memfd:", 7) || !strncmp(target, "/dev/shm/", 9))
        obstacle_note("shared memory", "");
    if (!strncmp(target, "socket:", 7) && !is_socket_pair(fd))
        obstacle_note("shared socket", "");
    return true;
}

const char *local_dependency_in_command(void) {
    for (struct table_entry name = {0}; table_next(&program.table, TABLE_DEVICE_VARIABLE, &name);) {
        const char *devices = environment_value(program.environment, name.text);
        if (devices && *devices && *devices != '-')
            return name.heading;
    }
    const char *reason = NULL;
    for (char **argument = program.argv; *argument && !reason; argument++)
        reason = hint_in(*argument);
    return reason;
}

static bool is_named_memory(const char *path) {
    return !strncmp(path, "/dev/shm/", 9) && !strstr(path, " (deleted)");
}

static bool note_held(pid_t pid, int fd, const char *target, void *context) {
    struct held_sockets *held = context;
    (void)pid, (void)fd;
    if (is_named_memory(target))
        obstacle_note("shared memory", "");
    if (!strncmp(target, "socket:[", 8) && held->count == SOCKETS_MAX)
        obstacle_note("listening parent", "");
    else if (!strncmp(target, "socket:[", 8))
        held->sockets[held->count++] = strtoul(target + 8, NULL, 10);
    return true;
}

static FILE *open_about(pid_t pid, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return fopen(path, "re");
}

static bool maps_shared_memory(pid_t pid) {
    FILE *maps = open_about(pid, "maps");
    bool found = false;
    for (char line[PATH_MAX + 128], *path; maps && !found && fgets(line, sizeof line, maps);)
        found = (path = strchr(line, '/')) && (is_named_memory(path) || !strncmp(path, "/SYSV", 5));
    if (maps)
        fclose(maps);
    return found;
}

static bool listens(const struct held_sockets *held) {
    bool found = false;
    for (size_t i = 0; held->count && i < COUNT(SOCKET_LISTS) && !found; i++) {
        FILE *list = fopen(SOCKET_LISTS[i].path, "re");
        for (char line[512]; list && fgets(line, sizeof line, list);) {
            unsigned state;
            unsigned long inode;
            if (sscanf(line, SOCKET_LISTS[i].format, &state, &inode) == 2 &&
                state == SOCKET_LISTS[i].open)
                for (size_t j = 0; j < held->count; j++)
                    found |= held->sockets[j] == inode;
        }
        if (list)
            fclose(list);
    }
    return found;
}

/* Its entries, each between two NULs. */
static char *first_environment(pid_t pid, size_t *length) {
    FILE *file = open_about(pid, "environ");
    char *entries = reallocate(NULL, 1 + CHUNK);
    entries[0] = 0;
    *length = 1;
    for (size_t got; file && (got = fread(entries + *length, 1, CHUNK, file));)
        entries = reallocate(entries, (*length += got) + CHUNK);
    if (file)
        fclose(file);
    return entries;
}

/* Those that came with the moved program, such as no_proxy=localhost, say nothing of this node. */
static void search_variables(pid_t eldest, void (*on_variable)(const char *)) {
    size_t length;
    char *inherited = first_environment(eldest, &length);
    for (char **entry = program.environment; *entry && !obstacle_found(); entry++) {
        const char *value = strchr(*entry, '=');
        if (!value || memmem(inherited, length, *entry, strlen(*entry)))
            continue;
        const char *reason = hint_in(value);
        if (names_shared_memory(value))
            obstacle_note("shared memory", "");
        else if (reason)
            obstacle_note("dependency hint", reason);
        on_variable(value + 1);
    }
    free(inherited);
}

void local_dependencies_find(void (*on_variable)(const char *)) {
    static struct held_sockets held;
    for (char **argument = program.argv; *argument; argument++)
        if (names_shared_memory(*argument))
            obstacle_note("shared memory", "");
    each_descriptor(getpid(), note_inherited, NULL);
    pid_t eldest = getpid();
    for (pid_t pid = getppid(), parent; !obstacle_found() && (parent = parent_within_job(pid)) > 0;
         eldest = pid, pid = parent) {
        if (!each_descriptor(pid, note_held, &held))
            obstacle_note("hidden parent", "");
        else if (maps_shared_memory(pid))
            obstacle_note("shared memory", "");
    }
    if (!obstacle_found() && listens(&held))
        obstacle_note("listening parent", "");
    search_variables(eldest, on_variable);
}
