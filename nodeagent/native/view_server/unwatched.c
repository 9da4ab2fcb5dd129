/* Tells the client of changes to its open files that no watch hears of: those on a network file system,
   and stores into a mapping on this host.

   Only the first store into a mapped page changes a file's times, so a file counts as changed for as
   long as a process has it mapped for writing. Only /proc shows that, and a search there is slow. */
#include <ctype.h>
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "server.h"

enum { FEW_BYTES = 1 << 20 }; /* It is quicker to have them read again than to search. */

/* The slow round takes at most this share of a core, since each job and node has a server. */
static const double QUICK_SECONDS = 0.05, SLOW_SECONDS = 1, SHARE_OF_CORE = 0.002;
static const double REREAD_A_SECOND = 5e6; /* Bytes. */

static double next_quick, next_slow;

static bool is_followed(const struct handle *handle) {
    return handle->reads && !handle->node->turn && S_ISREG(handle->node->key.type);
}

#define EACH_FOLLOWED(handle)                                                                      \
    for (struct handle *handle = NULL; (handle = handle_after(handle));)                           \
        if (is_followed(handle))

/* The device is left out, since btrfs and overlayfs show another one there. */
static void note_mappings_of(const char *pid) {
    char path[32], *line = NULL;
    size_t room = 0;
    unsigned long long inode;
    snprintf(path, sizeof path, "/proc/%.16s/maps", pid);
    FILE *maps = fopen(path, "re");
    while (maps && getline(&line, &room, maps) > 0)
        if (strstr(line, "w-s ") && sscanf(line, "%*s %*s %*s %*s %llu", &inode) == 1)
            EACH_FOLLOWED(handle)
                handle->node->is_mapped |= handle->opened.st_ino == inode;
    free(line);
    if (maps)
        fclose(maps);
}

static void search(void) {
    EACH_FOLLOWED(handle)
        handle->node->is_mapped = false;
    DIR *processes = opendir("/proc");
    for (struct dirent *entry; processes && (entry = readdir(processes));)
        if (isdigit(*entry->d_name))
            note_mappings_of(entry->d_name);
    if (processes)
        closedir(processes);
    next_quick = seconds_now() + QUICK_SECONDS;
}

/* On a tmpfs, a page that was read first takes a store with no change of the times. */
static bool may_be_mapped(struct node *node, const struct stat *now, bool *has_searched) {
    bool is_as_searched = !memcmp(&node->unmapped, &now->st_ctim, sizeof now->st_ctim);
    node->is_mapped &= !is_dormant(node, now);
    if (node->is_mapped || is_dormant(node, now) || (is_as_searched && node->file_system != TMPFS_MAGIC))
        return node->is_mapped;
    bool was_settled = is_settled(now);
    if (!*has_searched)
        search();
    *has_searched = true;
    if (!node->is_mapped && was_settled)
        node->unmapped = now->st_ctim;
    return node->is_mapped;
}

static void send_news(struct node *node) {
    send_record(RECORD_NODE_CHANGED, 0, node->number, NULL, 0);
    node->bytes_read = 0;
    node->news_at = seconds_now();
}

/* A file that the node writes, as it does a database, would need a search each time. */
static bool is_cheap_to_reread(const struct handle *handle, const struct stat *now) {
    return now->st_size <= FEW_BYTES || (handle->writes && handle->node->bytes_read <= FEW_BYTES);
}

/* The client compares the attributes. */
static void send_changes(bool is_awaited, bool has_searched) {
    EACH_FOLLOWED(handle) {
        struct node *node = handle->node;
        struct stat now;
        if (is_nfs(node->file_system))
            ask_file_server(handle->fd);
        if (fstat(handle->fd, &now) < 0)
            continue;
        bool has_changed = (is_awaited && !is_dormant(node, &now) && is_cheap_to_reread(handle, &now)) ||
                           may_be_mapped(node, &now, &has_searched);
        has_changed &= is_awaited; /* Else send_mapped() chooses the time. */
        if (has_changed)
            send_news(node);
        if (has_changed || !watch_hears_all(node) || (is_awaited && !is_dormant(node, &now)))
            send_attributes(node, handle->fd, 0);
    }
}

void unwatched_send_changes(void) { send_changes(true, false); }

void unwatched_note_open(void) { next_slow = next_slow ?: seconds_now() + SLOW_SECONDS; }

/* One who polls reads little. One who reads much would have to fetch it all again. */
static bool send_mapped(void) {
    bool any = false;
    EACH_FOLLOWED(handle) {
        struct node *node = handle->node;
        if (node->is_mapped && seconds_now() >= node->news_at + node->bytes_read / REREAD_A_SECOND)
            send_news(node);
        any |= node->is_mapped;
    }
    return any;
}

int unwatched_poll(void) {
    double now = seconds_now();
    if (next_quick && now >= next_quick)
        next_quick = send_mapped() ? now + QUICK_SECONDS : 0;
    if (next_slow && now >= next_slow) {
        clock_t before = clock();
        bool may_be_unmapped = send_mapped();
        if (may_be_unmapped)
            search();
        send_changes(false, may_be_unmapped);
        double cost = (double)(clock() - before) / CLOCKS_PER_SEC;
        next_slow = handle_after(NULL) ? seconds_now() + SLOW_SECONDS + cost / SHARE_OF_CORE : 0;
    }
    double next = next_quick && (!next_slow || next_quick < next_slow) ? next_quick : next_slow;
    return next ? (next - now) * 1000 + 1 : -1;
}
