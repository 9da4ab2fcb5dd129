/* Waits for the owner's next step, after a short one. process/spare_wardens.py is the other side. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "order.h"
#include "warden.h"

enum { LINE_FD = 4 };

static char *shown_name;
static size_t name_room;

void spare_begin(char *attempt) {
    if (order_number("line") && fcntl(LINE_FD, F_SETFD, FD_CLOEXEC) == 0)
        name_room = strlen(shown_name = attempt);
}

/* A signal that came too late for one step must not reach the next. */
bool spare_is_wanted(void) {
    sigset_t pending;
    if (!shown_name || !order_number("line") || sigpending(&pending) < 0)
        return false;
    for (int number = 1; number < NSIG; number++)
        if (number != SIGCHLD && sigismember(&pending, number) == 1)
            return false;
    return true;
}

bool spare_await_step(bool has_scratch) {
    char scratch[PATH_MAX];
    snprintf(scratch, sizeof scratch, "%s", has_scratch ? order_text("scratch") : "");
    memset(shown_name, ' ', name_room);
    if (send(LINE_FD, "", 1, MSG_NOSIGNAL) < 0 || recv(LINE_FD, shown_name, name_room, 0) <= 0)
        return false;
    record_claim_again();
    order_load();
    if (has_scratch)
        scratch_inherit(scratch);
    return true;
}
