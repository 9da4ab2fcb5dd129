#include "own_files.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "channel.h"
#include "launch.h"
#include "network.h"

static bool has_entries(const char *path) {
    int count = 0;
    DIR *listing = opendir(path);
    while (listing && count <= 2 && readdir(listing))
        count++;
    if (listing)
        closedir(listing);
    return count > 2;
}

/* What only its owner can read is a temporary file. */
static bool may_be_result(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 && status.st_mode & (S_IRWXG | S_IRWXO) &&
           (S_ISREG(status.st_mode) || (S_ISDIR(status.st_mode) && has_entries(path)));
}

void own_files_report(const struct hook_environment *hook) {
    char name[HOOK_PATH_MAX + 32], line[PATH_MAX + 512], *path = NULL;
    size_t room = 0;
    bool found = false;
    snprintf(name, sizeof name, "%s" OWN_FILES_LIST "%d", hook->folder, hook->keeper);
    FILE *list = fopen(name, "re");
    if (!list)
        return;
    unlink(name);
    while (!found && getdelim(&path, &room, 0, list) > 0)
        found = may_be_result(path);
    if (found) {
        snprintf(line, sizeof line, "it has left %s on %s, which has no view, so the script does not have it; "
                 "name the path in the program's arguments, or use `--stay`", path, launch.node);
        channel_send(MESSAGE_WARNING, 0, 0, line, strlen(line));
    }
    free(path);
    fclose(list);
}
