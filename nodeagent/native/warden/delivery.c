/* Outputs whose folder is missing at the start. As under PBS, they are kept in the scratch
   directory, and delivered at the end, so the job may make that folder itself. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher.h"
#include "order.h"
#include "warden.h"

const char *delivery_spool(const char *stream) {
    static char path[2 * PATH_MAX];
    if (!order_number("delivers"))
        return NULL;
    snprintf(path, sizeof path, "%s/%s.spooled", order_text("scratch"), stream);
    return path;
}

static bool copy(int from, int to) {
    char bytes[1 << 16];
    for (ssize_t size; (size = read(from, bytes, sizeof bytes));)
        for (ssize_t done = 0, more; done != size; done += more)
            if (size < 0 || (more = write(to, bytes + done, size - done)) < 0)
                return false;
    return true;
}

/* What cannot be delivered goes into TMPDIR, which a failed job keeps. */
static bool deliver(const char *stream, const char *name) {
    const char *spool = delivery_spool(stream), *path = order_text(stream);
    int from = spool ? open(spool, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    if (from < 0)
        return true;
    int to = start_open_output(path, name, O_NONBLOCK);
    bool delivered = to >= 0 && copy(from, to) && close(to) == 0;
    if (!delivered && !record.fault) {
        record.fault = FAULT_PROGRAM;
        snprintf(record.detail, sizeof record.detail,
                 "cannot deliver %.500s: %m; it is in the job's TMPDIR, as %s", path, stream);
    }
    char kept[2 * PATH_MAX];
    snprintf(kept, sizeof kept, "%s/tmp/%s", order_text("scratch"), stream);
    delivered ? unlink(spool) : rename(spool, kept);
    close(from);
    return delivered;
}

bool delivery_finish(void) {
    mode_t inherited = umask(order_number("umask"));
    bool output = deliver("stdout", order_text("stdout_name"));
    bool errors = deliver("stderr", order_text("stderr_name"));
    umask(inherited);
    return output && errors;
}
