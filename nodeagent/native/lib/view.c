#include "view.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "identity.h"
#include "order.h"
#include "record.h"

static char plan[VIEW_PLAN_MAX + 1];
static ssize_t plan_length;

static int receive_plan(void) {
    char control[CMSG_SPACE(sizeof(int))] __attribute__((aligned));
    struct msghdr message = {.msg_iov = &(struct iovec){plan, VIEW_PLAN_MAX},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    while ((plan_length = recvmsg(VIEW_FD, &message, MSG_CMSG_CLOEXEC)) < 0 && errno == EINTR)
        continue;
    int namespace = -1;
    if (plan_length > 0 && CMSG_FIRSTHDR(&message))
        memcpy(&namespace, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof namespace);
    return namespace;
}

void view_enter(void) {
    if (!order_number("view"))
        return;
    int namespace = receive_plan();
    close(VIEW_FD);
    if (namespace < 0) {
        plan_length = 0;
        return;
    }
    /* The owner controls what the view shows as /etc, so nothing in it may gain rights. */
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || setns(namespace, CLONE_NEWNS) < 0)
        record_fail("enter", "the view");
    close(namespace);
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
