/* The master's list for an attempt, with a line "PORT NODE" for each claim of a port. The agent adds
   "0 NODE" for each node that gets a program. The last claim counts, and only while its server
   listens, so nobody has to take one back. shared_memory.c claims names in the same way. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "connector.h"
#include "hook_environment.h"

static FILE *open_list(void) {
    char path[HOOK_PATH_MAX + 32];
    network_hosts_path(path, agent, attempt);
    FILE *list = fdopen(open(path, O_RDWR | O_APPEND | O_CLOEXEC), "r");
    if (!list)
        exit(1);
    return list;
}

static bool next_entry(FILE *list, int port, char host[HOST_NAME_SIZE]) {
    char name[HOST_NAME_SIZE];
    for (int number; fscanf(list, "%d %255[^\n]", &number, name) == 2;)
        if (number == port)
            return strcpy(host, name);
    return false;
}

static void find_claimant(FILE *list, const struct address *address, char host[HOST_NAME_SIZE]) {
    *host = 0;
    if (address->any.sa_family != AF_UNIX && address_port(address))
        while (next_entry(list, address_port(address), host))
            continue;
}

char *hosts_to_search(const struct address *address) {
    char host[HOST_NAME_SIZE], *text;
    size_t size;
    FILE *list = open_list(), *lines = open_memstream(&text, &size);
    if (!lines)
        exit(1);
    find_claimant(list, address, host);
    rewind(list);
    do
        fprintf(lines, "%s\n", host);
    while (next_entry(list, 0, host));
    fclose(lines);
    fclose(list);
    return text;
}

/* Each port has its own lock, since a node that is cut off keeps the asker waiting. A host that
   shares the asker's network would see the asker's own socket, and there the kernel is the judge. */
int hosts_check_port(const struct subject *subject, const char *asker, bool claims) {
    char claimant[HOST_NAME_SIZE], mark[MARK_SIZE] = "", node[HOST_NAME_SIZE] = "";
    sscanf(asker, "%95s %255[^\n]", mark, node);
    struct subject question = {.hex = subject->hex, .directory = mark};
    int port = address_port(&subject->address);
    FILE *list = open_list();
    fcntl(fileno(list), F_SETLKW, &(struct flock){.l_type = F_WRLCK, .l_start = port, .l_len = 1});
    find_claimant(list, &subject->address, claimant);
    bool is_askers = !strcmp(claimant, node);
    enum holder holder = shares_network(mark) ? HOLDER_NONE : address_holder(&subject->address, IPPROTO_TCP);
    bool is_taken = holder || (!is_askers && far_any_success(claimant, "far-tcp", &question));
    if (claims && !is_taken && !is_askers && *node)
        dprintf(fileno(list), "%d %s\n", port, node);
    fclose(list);
    return holder == HOLDER_OTHER_USER ? PORT_IS_FOREIGN : is_taken ? EADDRINUSE : 0;
}

const char *hosts_find_holder(int key, const char *verb, const struct subject *subject,
                              const char *asker, bool claims) {
    static char claimant[HOST_NAME_SIZE];
    FILE *list = open_list();
    fcntl(fileno(list), F_SETLKW, &(struct flock){.l_type = F_WRLCK, .l_start = (unsigned)key, .l_len = 1});
    while (next_entry(list, key, claimant))
        continue;
    bool is_askers = !strcmp(claimant, asker);
    bool is_held = !is_askers && far_any_success(claimant, verb, subject);
    if (claims && !is_held && !is_askers && *asker)
        dprintf(fileno(list), "%d %s\n", key, asker);
    fclose(list);
    return is_held ? claimant : NULL;
}

const char *hosts_find_sharer(int key, const char *verb, const struct subject *subject, const char *asker) {
    static char sharer[HOST_NAME_SIZE];
    bool found = false;
    FILE *list = open_list();
    while (!found && next_entry(list, key, sharer))
        found = strcmp(sharer, asker) != 0 && far_any_success(sharer, verb, subject);
    fclose(list);
    return found ? sharer : NULL;
}

void hosts_claim_share(int key, const char *node) {
    char sharer[HOST_NAME_SIZE] = "";
    FILE *list = open_list();
    while (strcmp(sharer, node) != 0 && next_entry(list, key, sharer))
        continue;
    if (strcmp(sharer, node) != 0)
        dprintf(fileno(list), "%d %s\n", key, node);
    fclose(list);
}

/* These lines are "-1 NAME NODE". */
const char *hosts_claim_for_good(const char *name, const char *asker) {
    static char entry[HOST_NAME_SIZE];
    size_t length = strlen(name);
    bool is_claimed = false;
    FILE *list = open_list();
    fcntl(fileno(list), F_SETLKW, &(struct flock){.l_type = F_WRLCK, .l_start = (unsigned)-1, .l_len = 1});
    while (!is_claimed && next_entry(list, -1, entry))
        is_claimed = !strncmp(entry, name, length) && entry[length] == ' ';
    if (!is_claimed)
        dprintf(fileno(list), "-1 %s %s\n", name, asker);
    fclose(list);
    return is_claimed ? entry + length + 1 : asker;
}
