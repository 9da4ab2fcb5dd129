/* Asks the master about a path. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lens.h"
#include "software.h"

/* sshfs connects at its first request, and refuses a readlink until then. */
static void connect_sshfs(void) { fuse_fs_getattr(sshfs, "/", &(struct stat){0}, NULL); }

int master_exchange(enum aside verb, const char *path, const int64_t *given, int64_t *answer) {
    static pthread_once_t connection = PTHREAD_ONCE_INIT;
    static const int64_t nothing[ASIDE_ARGUMENTS];
    char question[2 * PATH_MAX + 128], line[FACTS * 22], *rest = line;
    pthread_once(&connection, connect_sshfs);
    given = given ? given : nothing;
    size_t length = snprintf(question, sizeof question,
                             ASIDE_PREFIX "%c %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %s",
                             verb, given[0], given[1], given[2], given[3], path);
    if (length >= sizeof question)
        return -ENAMETOOLONG;
    if (sshfs->operations.readlink(question, line, sizeof line) < 0)
        return -EIO;
    for (int i = 0; i < FACTS; i++)
        answer[i] = strtoll(rest, &rest, 10);
    return -answer[FACT_ERROR];
}

int master_ask(enum aside verb, const char *path, const int64_t *given, int64_t *value) {
    int64_t answer[FACTS] = {0};
    int error = master_exchange(verb, path, given, answer);
    if (value)
        *value = answer[FACT_VALUE];
    return error;
}

/* sshfs drops it at any truncation, even one that fails. */
void master_forget_readahead(void) { sshfs->operations.truncate("/", 0, NULL); }

/* What is installed on the node alone, such as a GPU's driver, shows through. */
static void look_on_node(const char *path, struct facts *facts) {
    if (software_in_system_tree(path) && geteuid() != 0 && lstat(path, &facts->status) == 0 &&
        facts->status.st_uid == 0) {
        facts->error = 0;
        facts->nodes_own = true;
        facts->readable = access(path, R_OK) == 0;
        facts->version = software_version(&facts->status);
    }
}

struct facts master_facts(const char *path) {
    int64_t answer[FACTS] = {0}, *times = answer + FACT_TIMES;
    int error = master_exchange(ASIDE_FACTS, path, NULL, answer);
    struct facts facts = {
        .error = error,
        .watched = answer[FACT_WATCHED],
        .readable = answer[FACT_READABLE],
        .version = answer[FACT_VERSION],
        .mark = answer[FACT_MARK],
        .status = {.st_mode = answer[FACT_MODE],
                   .st_ino = answer[FACT_INODE],
                   .st_nlink = answer[FACT_LINKS],
                   .st_uid = answer[FACT_UID],
                   .st_gid = answer[FACT_GID],
                   .st_size = answer[FACT_SIZE],
                   .st_blocks = answer[FACT_BLOCKS],
                   .st_blksize = 128 << 10,
                   .st_atim = {times[0], times[1]},
                   .st_mtim = {times[2], times[3]},
                   .st_ctim = {times[4], times[5]}},
    };
    if (error == -ENOENT)
        look_on_node(path, &facts);
    return facts;
}

static int add_entry(void *list, const char *name, const struct stat *status, off_t at, int flags) {
    (void)at, (void)flags;
    return fprintf(list, "%c%s%c", status ? IFTODT(status->st_mode) : DT_UNKNOWN, name, 0) < 0;
}

static int list_on_node(const char *path, FILE *list) {
    DIR *directory = opendir(path);
    if (!directory)
        return -errno;
    for (struct dirent *entry; (entry = readdir(directory));)
        fprintf(list, "%c%s%c", entry->d_type, entry->d_name, 0);
    return closedir(directory);
}

static int list_on_master(const char *path, FILE *list) {
    struct fuse_file_info directory = {.flags = O_RDONLY};
    int error = fuse_fs_opendir(sshfs, path, &directory);
    if (error)
        return error;
    error = fuse_fs_readdir(sshfs, path, list, add_entry, 0, &directory, 0);
    fuse_fs_releasedir(sshfs, path, &directory);
    return error;
}

static int read_link(const char *path, bool nodes_own, FILE *out) {
    char target[PATH_MAX] = "";
    int error = !nodes_own ? fuse_fs_readlink(sshfs, path, target, sizeof target)
                : readlink(path, target, sizeof target - 1) < 0 ? -errno
                                                                : 0;
    fputs(target, out);
    return error;
}

int master_text(const char *path, const struct facts *facts, struct text *text) {
    FILE *out = open_memstream(&text->bytes, &text->length);
    if (!out)
        return -ENOMEM;
    int error = !S_ISDIR(facts->status.st_mode) ? read_link(path, facts->nodes_own, out)
                : facts->nodes_own              ? list_on_node(path, out)
                                                : list_on_master(path, out);
    return fclose(out) == 0 ? error : -ENOMEM;
}
