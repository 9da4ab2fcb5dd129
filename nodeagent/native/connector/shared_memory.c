/* Finds out whether another host of the job has a name in /dev/shm, or a System V key.

   The master looks at its own, and then asks the nodes that have claimed the name. A mark tells whether
   two hosts have the very same thing, as containers on one machine may. A subject is an enum use and
   the name. */
#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#include "connector.h"

#define FOLDER "/dev/shm/"

static bool owner_has_key(const char *name) {
    union {
        struct ipc_perm rights; /* Each of the others starts with these. */
        struct shmid_ds memory;
        struct semid_ds semaphores;
        struct msqid_ds queue;
    } about;
    const char *digits = strstr(name, "0x");
    key_t key = digits ? (key_t)strtoul(digits, NULL, 16) : IPC_PRIVATE;
    int result = key == IPC_PRIVATE     ? -1
                 : strstr(name, " shm ") ? shmctl(shmget(key, 0, 0), IPC_STAT, &about.memory)
                 : strstr(name, " sem ") ? semctl(semget(key, 0, 0), 0, IPC_STAT, &about.semaphores)
                                         : msgctl(msgget(key, 0), IPC_STAT, &about.queue);
    return result == 0 && about.rights.uid == geteuid();
}

static bool mark_of(const char *path, char mark[MARK_SIZE]) {
    struct stat status = {0};
    strcpy(mark, NO_MARK);
    if (*path == '/' ? lstat(path, &status) < 0 : !owner_has_key(path))
        return false;
    if (*path != '/')
        stat("/proc/self/ns/ipc", &status);
    mark_file(&status, mark);
    return true;
}

static bool is_owners(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 && status.st_uid == geteuid() &&
           network_is_own_path(agent, "own-memory", path) <= 0;
}

static bool has_owners_entry(const char *directory) {
    char path[PATH_MAX];
    bool found = false;
    DIR *listing = opendir(directory);
    for (struct dirent *entry; listing && !found && (entry = readdir(listing));) {
        snprintf(path, sizeof path, "%s/%s", directory, entry->d_name);
        found = strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..") && is_owners(path);
    }
    if (listing)
        closedir(listing);
    return found;
}

/* Hosts may each make a directory of one name, unless it is a private one, and put their own in it. */
static bool has_another(const char *subject, const char *askers_mark) {
    const char *name = subject + 1;
    char mark[MARK_SIZE];
    struct stat status;
    if (!mark_of(name, mark) || strcmp(mark, askers_mark) == 0)
        return false;
    if (*name != '/' || lstat(name, &status) < 0)
        return *name != '/';
    if (!S_ISDIR(status.st_mode) || !(status.st_mode & (S_IRWXG | S_IRWXO)))
        return is_owners(name);
    return (*subject == USE_LIST || strcmp(askers_mark, NO_MARK) == 0) && has_owners_entry(name);
}

int far_has_memory(const char *subject, const char *mark) {
    return answer(has_another(subject, mark) ? 0 : NO_ANSWER);
}

/* In the master's list it stands where a port would, and no port is below 0. hosts.c takes -1. */
static int key_of(const char *name, size_t length) { return -2 - (int)(hash_of_bytes(name, length) % (INT_MAX - 1)); }

/* A node that has a name claims it, and a share in the directory's name with a slash after it. */
static const char *find_holder(const char *subject, const char *mark, const char *node) {
    struct subject question = {.hex = subject, .directory = mark};
    char name[PATH_MAX + 2];
    size_t length = snprintf(name, sizeof name, "%.*s/", PATH_MAX, subject + 1) - 1;
    size_t top = strncmp(name, FOLDER, strlen(FOLDER)) ? length : strlen(FOLDER) + strcspn(name + strlen(FOLDER), "/");
    bool has_it = strcmp(mark, NO_MARK) != 0, claims = has_it && *subject != USE_LIST;
    const char *holder = hosts_find_holder(key_of(name, length), "far-has-memory", &question, node, claims);
    if (!holder && top < length)
        holder = hosts_find_holder(key_of(name, top), "far-has-memory", &question, node, false);
    if (!holder && !claims)
        holder = hosts_find_sharer(key_of(name, length + 1), "far-has-memory", &question, node);
    if (claims && *name == '/' && *node)
        hosts_claim_share(key_of(name, (char *)memrchr(name, '/', length) + 1 - name), node);
    return holder;
}

/* `asker` is "MARK NODE", with no node for the master. */
int far_find_memory(const char *subject, const char *asker) {
    char mark[MARK_SIZE], node[HOST_NAME_SIZE] = "";
    if (!*subject || sscanf(asker, "%95s %255[^\n]", mark, node) < 1)
        return 1;
    const char *holder = find_holder(subject, mark, node); /* First, since the master's hook looks for claims. */
    if (*node && has_another(subject, mark))
        holder = "the master";
    if (!holder)
        return answer_agreement(0);
    return answer_clash("%s%.250s is on %.64s, and shared memory works on one host only; give all programs "
                        "that use it a `stay` rule, or use `--placement node`",
                        *subject == USE_LIST ? "a part of " : "", subject + 1, holder);
}

int near_find_memory(const char *subject) {
    char asker[MARK_SIZE + HOST_NAME_SIZE] = "";
    mark_of(subject + 1, asker);
    if (role == ROLE_MASTER)
        return far_find_memory(subject, asker);
    return ask_master_for_clash("far-find-memory", subject, strcat(asker, " "));
}
