#include "network.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "rule_table.h"

enum { PATH_SIZE = HOOK_PATH_MAX + 32 };

void network_hosts_path(char *path, const char *agent, const char *attempt) {
    stpcpy(stpcpy(stpcpy(path, agent), "/network/"), attempt);
}

/* It leads to a folder that all of the owner's jobs on this node share. */
static char *ports_path(char *path, const char *agent, const char *attempt) {
    return stpcpy(stpcpy(stpcpy(stpcpy(path, agent), "/descendants/"), attempt), "/ports/");
}

enum role network_role(const char *agent, const char *attempt) {
    char path[PATH_SIZE];
    network_hosts_path(path, agent, attempt);
    if (access(path, F_OK) == 0) return ROLE_MASTER;
    ports_path(path, agent, attempt);
    return access(path, F_OK) == 0 ? ROLE_NODE : ROLE_ALONE;
}

bool network_is_hosts_own(const struct hook_environment *hook, const char *path) {
    struct table table;
    table_open(&table, hook->table);
    bool found = table_match(&table, TABLE_OWN_SOCKET, path) ||
                 !strncmp(path, hook->agent, strlen(hook->agent));
    table_close(&table);
    return found;
}

int network_is_own_path(const char *agent, const char *link, const char *path) {
    char whole[PATH_SIZE], patterns[PATH_MAX], *rest = patterns;
    stpcpy(stpcpy(stpcpy(whole, agent), "/"), link);
    ssize_t length = readlink(whole, patterns, sizeof patterns - 1);
    if (length < 0) return -1;
    patterns[length] = 0;
    while (rest)
        if (table_fits(strsep(&rest, "\n"), path)) return true;
    return false;
}

/* A note is a symbolic link from the port's number to the attempt's name. */
static void note_path(char *path, const char *agent, const char *attempt, int port) {
    char *digits = ports_path(path, agent, attempt);
    for (int unit = 10000; unit; unit /= 10) *digits++ = (char)('0' + port / unit % 10);
    *digits = '\0';
}

void network_note_listener(const char *agent, const char *attempt, int port) {
    char path[PATH_SIZE];
    note_path(path, agent, attempt, port);
    unlink(path);
    if (symlink(attempt, path) < 0) return; /* Its clients then ask the master first. */
}

enum listener network_listener(const char *agent, const char *attempt, const struct address *address,
                               int protocol) {
    enum holder holder = address_holder(address, protocol);
    if (holder != HOLDER_THIS_USER) return holder == HOLDER_NONE ? LISTENER_NONE : LISTENER_FOREIGN;
    char path[PATH_SIZE], noted[64] = "";
    note_path(path, agent, attempt, address_port(address));
    if (protocol != IPPROTO_TCP || readlink(path, noted, sizeof noted - 1) < 0) return LISTENER_UNNOTED;
    return strcmp(noted, attempt) ? LISTENER_FOREIGN : LISTENER_OURS;
}
