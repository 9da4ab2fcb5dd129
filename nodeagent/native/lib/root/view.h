/* Takes a keeper or a warden into its view: a mount namespace with the master's files.

   nodeagent/view/ plans a view, and view_mounter builds and holds it. One that is to enter has a
   connection to the mounter, and keeps it. When the view ends, the mounter closes that, after a
   byte if it has failed, and either makes the kernel send TREE_KILL. */
#pragma once

#include <stdbool.h>

enum { VIEW_FD = 5, VIEW_PLAN_MAX = 64 << 10 };

enum view_source {
    VIEW_NODE = 'n',
    VIEW_LOCAL = 'o', /* The node's own, because the site says so. */
    VIEW_MASTER = 'm',
    VIEW_BIND = 'b', /* The master's, on a mount point that is made in a directory of the node. */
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
    bool served = text[0] == VIEW_MASTER || text[0] == VIEW_BIND;
    return (struct view_part){text[0], served, text[1] == 'd', text + 3};
}

/* Call with the agent's rights. Does nothing without VIEW_FD, or if the mounter has failed. */
void view_enter(void);
bool view_is_entered(void);

/* Whether this process is in a view whose client or server has died. */
bool view_is_lost(void);
#define VIEW_LOST_LINE "lost the master's files, since the process that served them died"

/* Why no program may run here, or NULL. */
const char *view_unfit(void);

/* Whether this process gets a path from the master, and whether the site has declared it local.
   The path must have no symbolic links. */
bool view_serves(const char *path);
bool view_keeps_local(const char *path);
