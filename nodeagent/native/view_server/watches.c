/* Turns inotify's events into news for the client.

   A directory's watch tells of its names. Each file has a watch of its own, since its directory
   hears nothing of a write through another hard link. A node that has no watch is never cached, and
   so whatever ends a watch is news too.

   NFS is watched in part, or each name in a path would cost a round trip: for software, and for the
   names of directories. What other clients do to those, this host's own kernel may show 3 to 60 s
   late. Here that is at most a second more, since such watches expire. */
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "server.h"

enum {
    NAME_EVENTS = IN_CREATE | IN_DELETE | IN_MOVE,
    /* A write through a mapping makes no event, but the close after it does. */
    FILE_EVENTS = IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB | IN_MOVE_SELF,
    DIRECTORY_EVENTS = NAME_EVENTS | IN_ATTRIB | IN_MOVE_SELF,
};

enum { WATCHES_MAX = 1 << 16, SHARE_OF_USERS_WATCHES = 8, UNUSED_NEWS_MAX = 1000 };
enum { SENT = 1 << 15 };

/* Those on which every change passes this kernel. */
static const uint32_t LOCAL_FILE_SYSTEMS[] = {
    EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,       BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, TMPFS_MAGIC,
    RAMFS_MAGIC,      OVERLAYFS_SUPER_MAGIC, SQUASHFS_MAGIC,    0x2fc12fc1, /* ZFS */
    0xca451a4e,                                                             /* bcachefs */
    0xe0f5e1e2,                                                             /* EROFS */
};

static const double NFS_SECONDS = 1;
static double nfs_expiry;

static int watcher = -1, mounts = -1;
static struct table by_watch;

/* The nodes in the order of their watches. Each job and node has a server, and they share a limit.
 */
static uint64_t *oldest_first;
static size_t limit, added;

void watches_begin(void) {
    size_t allowed = 8192;
    FILE *setting = fopen("/proc/sys/fs/inotify/max_user_watches", "re");
    if (setting && fscanf(setting, "%zu", &allowed) < 1)
        allowed = 0;
    if (setting)
        fclose(setting);
    limit = allowed / SHARE_OF_USERS_WATCHES;
    limit = limit < WATCHES_MAX ? limit : WATCHES_MAX;
    oldest_first = allocate(limit * sizeof *oldest_first);
    mounts = open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
    watcher = limit && mounts >= 0 ? inotify_init1(IN_NONBLOCK | IN_CLOEXEC) : -1;
}

int watches_fd(void) { return watcher; }
int watches_mounts_fd(void) { return mounts; }

void watch_remove(struct node *node) {
    if (node->watch < 0)
        return;
    table_remove(&by_watch, &node->by_watch);
    if (!table_find(&by_watch, node->watch)) /* Two mounts of one file share a watch. */
        inotify_rm_watch(watcher, node->watch);
    node->watch = -1;
}

static void give_up(struct node *node) {
    if (!node || node->watch < 0)
        return;
    watch_remove(node);
    bool is_directory = S_ISDIR(node->key.type);
    send_record(is_directory ? RECORD_DIRECTORY_CHANGED : RECORD_NODE_CHANGED, 0, node->number,
                NULL, 0);
}

static bool is_local(const struct node *node) {
    for (size_t i = 0; i < sizeof LOCAL_FILE_SYSTEMS / sizeof *LOCAL_FILE_SYSTEMS; i++)
        if ((uint32_t)node->file_system == LOCAL_FILE_SYSTEMS[i])
            return true;
    return false;
}

/* An open file keeps its watch, since its reader may never ask about it again. */
static void make_room(const struct node *newcomer) {
    uint64_t *slot = &oldest_first[added++ % limit];
    struct node *oldest = node_numbered(*slot);
    for (size_t tries = limit; tries && oldest && oldest->handles; tries--)
        oldest = node_numbered(*(slot = &oldest_first[added++ % limit]));
    give_up(oldest);
    *slot = newcomer->number;
}

bool watch_add(struct node *node, int fd) {
    node->news_sent = node->unused_news = 0;
    bool expires =
        is_nfs(node->file_system) && (S_ISDIR(node->key.type) || node->traits & TRAIT_SOFTWARE);
    if (node->watch >= 0 || watcher < 0 || !(expires || is_local(node)))
        return node->watch >= 0;
    if (expires && !nfs_expiry)
        nfs_expiry = seconds_now() + NFS_SECONDS;
    make_room(node);
    uint32_t events = S_ISDIR(node->key.type) ? DIRECTORY_EVENTS : FILE_EVENTS;
    node->watch = inotify_add_watch(watcher, fd_path(fd).text, events);
    if (node->watch >= 0)
        table_add(&by_watch, &node->by_watch, node->watch);
    return node->watch >= 0;
}

bool watch_hears_all(const struct node *node) {
    return node->watch >= 0 && (!is_nfs(node->file_system) || node->traits & TRAIT_SOFTWARE);
}

bool watches_expire(void) {
    if (!nfs_expiry || seconds_now() < nfs_expiry)
        return nfs_expiry != 0;
    for (struct link *link = table_step(&by_watch, NULL), *next; link; link = next) {
        next = table_step(&by_watch, link);
        if (is_nfs(CONTAINER(link, struct node, by_watch)->file_system))
            give_up(CONTAINER(link, struct node, by_watch));
    }
    nfs_expiry = 0;
    return false;
}

void watches_drop_all(void) {
    for (struct link *link = table_step(&by_watch, NULL), *next; link; link = next) {
        next = table_step(&by_watch, link);
        struct node *node = CONTAINER(link, struct node, by_watch);
        if (node->fixed_path) /* Something else may be there now. */
            watch_remove(node);
    }
    send_record(RECORD_ALL_CHANGED, 0, 0, NULL, 0);
}

static void on_name_event(struct node *directory, const char *name, const struct own_change *own) {
    int flags = 0;
    for (int i = 0; own && i < 2; i++)
        if (own->directories[i] == directory && strcmp(own->names[i], name) == 0)
            flags = RECORD_OWN;
    if (!flags && ++directory->unused_news > UNUSED_NEWS_MAX)
        give_up(directory);
    else
        send_record(RECORD_NAME_CHANGED, flags, directory->number, name, strlen(name) + 1);
}

/* What was said of a node holds only while the owner may still read it, and search it. */
static bool has_lost_rights(struct node *node) {
    SCOPED int fd = node_open(node);
    return fd < 0 || access(fd_path(fd).text, S_ISDIR(node->key.type) ? R_OK | X_OK : R_OK) < 0;
}

static void on_node_event(struct node *node, uint32_t events, const struct own_change *own) {
    bool is_own = own && own->file == node;
    int flags = events & IN_MODIFY && !is_own ? RECORD_MODIFIED : 0;
    node->modifications += flags != 0;
    if (events & IN_IGNORED)
        node_mark_gone(node);
    if (!is_own && (flags | SENT) & ~node->news_sent) {
        node->news_sent |= flags | SENT;
        send_record(RECORD_NODE_CHANGED, flags, node->number, NULL, 0);
    }
    if (events & IN_IGNORED || (node->fixed_path && events & IN_MOVE_SELF) ||
        (events & IN_ATTRIB && has_lost_rights(node)))
        give_up(node);
}

static void on_event(const struct inotify_event *event, const struct own_change *own) {
    if (event->mask & IN_Q_OVERFLOW)
        return watches_drop_all();
    for (struct link *link = table_find(&by_watch, event->wd), *next; link; link = next) {
        next = table_find_next(link);
        struct node *node = CONTAINER(link, struct node, by_watch);
        if (!event->len)
            on_node_event(node, event->mask, own);
        else if (event->mask & NAME_EVENTS)
            on_name_event(node, event->name, own);
    }
}

void watches_drain(const struct own_change *own) {
    static char events[32 << 10] __attribute__((aligned(__alignof__(struct inotify_event))));
    for (ssize_t length = sizeof events; (size_t)length > sizeof events / 2;) {
        if ((length = read(watcher, events, sizeof events)) <= 0)
            return;
        for (char *at = events; at < events + length;) {
            const struct inotify_event *event = (const struct inotify_event *)at;
            on_event(event, own);
            at += sizeof *event + event->len;
        }
    }
}
