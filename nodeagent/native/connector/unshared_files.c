/* Compares a path on a node that has no view with the master's (hook/unshared_files.c). A subject is an
   enum use and the path. */
#include <dirent.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "connector.h"
#include "digest.h"

enum { DIGESTED_MAX = 16 << 20, CONTENT_SIZE = 64 };
static const char NOTHING[] = "-", EMPTY[] = "d0";

/* Hidden files are each host's own. */
static uint64_t hash_of_names(const char *path) {
    uint64_t sum = 0;
    DIR *listing = opendir(path);
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        sum += *entry->d_name == '.' ? 0 : hash_of_bytes(entry->d_name, strlen(entry->d_name));
    if (listing)
        closedir(listing);
    return sum;
}

/* One word, which is the same on two hosts if a reader would not tell them apart. */
static void describe_content(const char *path, char content[CONTENT_SIZE]) {
    struct stat status;
    struct digest digest;
    if (stat(path, &status) < 0) {
        strcpy(content, NOTHING);
    } else if (S_ISDIR(status.st_mode)) {
        sprintf(content, "d%" PRIx64, hash_of_names(path));
    } else {
        bool is_digested = S_ISREG(status.st_mode) && status.st_size <= DIGESTED_MAX && digest_of_path(path, &digest);
        uint64_t version = is_digested ? hash_of_bytes(&digest, sizeof digest) : (uint64_t)status.st_mtime;
        sprintf(content, "f%jx:%" PRIx64, (uintmax_t)status.st_size, version);
    }
}

/* Of the nearest directory that exists. Returns whether the owner may write there. */
static bool mark_directory(const char *path, char mark[MARK_SIZE]) {
    char copy[PATH_MAX], *nearest = copy;
    struct stat status = {0};
    snprintf(copy, sizeof copy, "%s", path);
    while ((stat(nearest, &status) < 0 || !S_ISDIR(status.st_mode)) && strlen(nearest) > 1)
        nearest = dirname(nearest);
    mark_file(&status, mark);
    return access(nearest, W_OK) == 0;
}

static bool differs(enum use use, const char *masters, const char *nodes) {
    if (!strcmp(masters, NOTHING) || (*masters == 'd' && (use == USE_WRITE || !strcmp(masters, EMPTY))))
        return false;
    if (*masters == 'd' && use != USE_LIST)
        return *nodes != 'd';
    return use == USE_WRITE || strcmp(masters, nodes) != 0;
}

/* `asker` is "MARK CONTENT NODE". */
int far_find_file(const char *subject, const char *asker) {
    char marks[2][MARK_SIZE], masters[CONTENT_SIZE], nodes[CONTENT_SIZE], node[HOST_NAME_SIZE];
    const char *path = subject + 1;
    if (!*subject || sscanf(asker, "%95s %63s %255[^\n]", marks[0], nodes, node) != 3)
        return 1;
    bool may_change = mark_directory(path, marks[1]) || access(path, W_OK) == 0;
    if (!strcmp(marks[0], marks[1]))
        return answer_agreement(SAME_DIRECTORY);
    describe_content(path, masters);
    if (differs(*subject, masters, nodes))
        return answer_clash("%.64s cannot see the script's %.250s, since it has no view; name the path in the "
                            "program's arguments, use `--stay`, or see `bpspool doctor`", node, path);
    if (*subject == USE_WRITE)
        return answer_agreement(strcmp(masters, NOTHING) ? 0 : MASTER_LACKS);
    return answer_agreement(may_change ? 0 : CANNOT_CHANGE);
}

int near_find_file(const char *subject) {
    char mark[MARK_SIZE], content[CONTENT_SIZE], asker[MARK_SIZE + CONTENT_SIZE + HOST_NAME_SIZE] = "";
    mark_directory(subject + 1, mark);
    describe_content(subject + 1, content);
    sprintf(asker, "%s %s ", mark, content);
    return ask_master_for_clash("far-find-file", subject, asker);
}
