/* Names a full disk among those that a failed step is known to write to. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "full_disk.h"
#include "order.h"
#include "scoreboard.h"
#include "warden.h"

static void note(const char *path) {
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host);
    snprintf(record.full_disk, sizeof record.full_disk, "%.130s on %.40s", path, host);
}

static void check(const char *path) {
    char real[PATH_MAX];
    if (path && !record.full_disk[0] && disk_is_full(path))
        note(realpath(path, real) ?: path);
}

static void check_output(const char *name) {
    const char *path = order_text(name);
    char whole[2 * PATH_MAX];
    if (path && *path != '/') {
        snprintf(whole, sizeof whole, "%s/%s", order_text("directory"), path);
        path = whole;
    }
    check(path);
}

void disks_name_full(const struct client *client, const struct hook_environment *hook) {
    char seen_by_ghost[SCOREBOARD_PATH_SIZE];
    if (hook && scoreboard_full_disk(hook->scoreboard, seen_by_ghost))
        note(seen_by_ghost);
    if (client->pid) {
        check("/proc/self/fd/1");
        check("/proc/self/fd/2");
        check(".");
    } else {
        check_output("stdout");
        check_output("stderr");
        check(order_text("directory"));
    }
    check(order_text("scratch"));
    check("/tmp");
    check(hook ? hook->trace : NULL);
}
