#include "view.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "handed.h"
#include "identity.h"
#include "order.h"
#include "record.h"
#include "tree.h"
#include "view_control.h"

enum { MOUNTS, USERS, NAMESPACES };

static char plan[VIEW_PLAN_MAX + 1];
static ssize_t plan_length;
static bool has_entered;

static bool has_hung_up(void) { return poll(&(struct pollfd){VIEW_FD, POLLIN, 0}, 1, 0) > 0; }

void view_enter(void) {
    int namespaces[NAMESPACES];
    if (!order_number("view"))
        return;
    plan_length = handed_receive(VIEW_FD, plan, VIEW_PLAN_MAX, namespaces, NAMESPACES);
    if (namespaces[MOUNTS] < 0) {
        close(VIEW_FD);
        plan_length = 0;
        return;
    }
    /* The owner controls what the view shows as /etc, so nothing in it may gain rights. */
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || fcntl(VIEW_FD, F_SETFD, FD_CLOEXEC) < 0 ||
        fcntl(VIEW_FD, F_SETOWN, getpid()) < 0 || fcntl(VIEW_FD, F_SETSIG, TREE_KILL) < 0 ||
        fcntl(VIEW_FD, F_SETFL, O_ASYNC) < 0 ||
        (namespaces[USERS] >= 0 && setns(namespaces[USERS], CLONE_NEWUSER) < 0) ||
        setns(namespaces[MOUNTS], CLONE_NEWNS) < 0)
        record_fail("enter", "the view");
    close(namespaces[MOUNTS]);
    close(namespaces[USERS]);
    has_entered = true;
    if (has_hung_up())
        kill(getpid(), TREE_KILL);
}

bool view_is_entered(void) { return has_entered; }

/* If the client has died, the mounter may not have noticed yet. */
bool view_is_lost(void) {
    ssize_t length = has_entered ? recv(VIEW_FD, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) : 0;
    if (length >= 0)
        return length;
    return getxattr(VIEW_CONTROL, VIEW_STATE, NULL, 0) < 0 &&
           (errno == ENOTCONN || errno == ECONNABORTED);
}

const char *view_unfit(void) { return plan[0] == VIEW_UNFIT ? plan + 1 : NULL; }

static struct view_part part_with(const char *path) {
    struct view_part found = {.source = VIEW_NODE};
    for (const char *text = plan; text < plan + plan_length; text += strlen(text) + 1)
        if (path_within(path, view_part_of(text).path))
            found = view_part_of(text);
    return found;
}

bool view_serves(const char *path) { return part_with(path).is_served; }

bool view_keeps_local(const char *path) { return part_with(path).source == VIEW_LOCAL; }
