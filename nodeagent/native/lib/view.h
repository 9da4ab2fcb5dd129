/* The view: a mount namespace with the master's files. nodeagent/view/ plans it, and the viewer
   builds and holds it. A keeper or a warden that is to enter one has a connection to its viewer. */
#pragma once

#include <stdbool.h>

enum { VIEW_DEVICE_FD = 3 }; /* sshfs has the FUSE device there. */
enum { VIEW_FD = 5, VIEW_PLAN_MAX = 64 << 10 };

/* The lens's environment. Every entry after VIEW_LANDMARKS is a part of the plan. */
#define VIEW_CACHE "BPSPOOL_CACHE"
#define VIEW_CACHE_LIMIT "BPSPOOL_CACHE_LIMIT"
#define VIEW_LANDMARKS "BPSPOOL_LANDMARKS="

/* Looking this path up in a view tells the lens that another host may have changed files: a program
   is about to start here, or a child has ended elsewhere. */
#define VIEW_DOORBELL "/.bpspool-doorbell"

enum view_source {
    VIEW_NODE = 'n',
    VIEW_LOCAL = 'o', /* The node's own, because the site says so. */
    VIEW_MASTER = 'm',
    VIEW_GRAFT = 'g', /* The master's, on a mount point that is made in a directory of the node. */
    VIEW_LINK = 'l',
    VIEW_UNFIT = '!', /* In place of a plan: the reason why nothing may run here. */
};

/* Written as the source's letter, 'd' or 'f', '=' and the path. A parent precedes its children. */
struct view_part {
    enum view_source source;
    bool is_served; /* By the master. */
    bool is_directory;
    const char *path;
};

static inline struct view_part view_part_of(const char *text) {
    bool served = text[0] == VIEW_MASTER || text[0] == VIEW_GRAFT;
    return (struct view_part){text[0], served, text[1] == 'd', text + 3};
}

/* Call as root. Does nothing without VIEW_FD, or if the viewer has failed. */
void view_enter(void);

/* Why no program may run here, or NULL. */
const char *view_unfit(void);

/* Whether this process gets a path from the master, and whether the site has declared it local.
   The path must have no symbolic links. */
bool view_serves(const char *path);
bool view_keeps_local(const char *path);
