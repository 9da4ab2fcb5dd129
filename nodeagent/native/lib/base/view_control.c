#include "view_control.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

enum { QUESTIONS_BEFORE_MAPPING = 16 };

static bool is_outside;
static struct view_state *state;
static int clients_proc = AT_FDCWD;

void view_use_proc(int proc) { clients_proc = proc; }

/* The path is in /proc, and would lead elsewhere in another pid namespace. */
static void map_state(void) {
    struct {
        uint64_t identity;
        char path[64];
    } answer = {0};
    uint64_t found = 0;
    if (getxattr(VIEW_CONTROL, VIEW_STATE, &answer, sizeof answer - 1) <= 0)
        return;
    const char *path = answer.path + (clients_proc == AT_FDCWD ? 0 : strlen("/proc/"));
    int fd = openat(clients_proc, path, O_RDWR | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return;
    if (pread(fd, &found, sizeof found, 0) == sizeof found && found == answer.identity)
        state = mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    state = state == MAP_FAILED ? NULL : state;
    close(fd);
}

static ssize_t ask(const char *question, char *answer, size_t room) {
    static unsigned count;
    if (is_outside)
        return 0;
    if (++count == QUESTIONS_BEFORE_MAPPING)
        map_state();
    ssize_t length = getxattr(VIEW_CONTROL, question, answer, room);
    is_outside = length < 0 && errno == ENOENT;
    return length;
}

/* The client notes a lease before it looks at the doubts, so one of the two sees the other. */
void view_refresh(void) {
    struct timespec now;
    if (state) {
        state->doubts++;
        clock_gettime(CLOCK_MONOTONIC, &now);
        if (!state->open_files && state->leased_until < now.tv_sec * 1000000000LL + now.tv_nsec)
            return;
    }
    ask(VIEW_REFRESH, NULL, 0);
}

bool view_flush(void) {
    return (state && !state->unflushed) || ask(VIEW_FLUSH, NULL, 0) >= 0 || errno != EAGAIN;
}

bool view_failure(char text[VIEW_FAILURE_MAX]) {
    ssize_t length = ask(VIEW_FAILURE, text, VIEW_FAILURE_MAX - 1);
    text[length > 0 ? length : 0] = 0;
    return length > 0;
}

double view_waited(void) {
    double seconds = 0;
    return ask(VIEW_WAITED, (char *)&seconds, sizeof seconds) == sizeof seconds ? seconds : 0;
}
