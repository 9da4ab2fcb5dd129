#include "circuit.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "channel.h"
#include "errand.h"
#include "retry.h"
#include "waiting.h"

enum { DEFAULT_LEASE = 60, LONGEST_PAUSE_MICROSECONDS = 500000, ANSWER_MAX = 16 << 10 };

static char name[17];
static double patience = DEFAULT_LEASE;
static struct {
    char line[1024]; /* Empty if no agent has given a reason. */
    double patience;
} refusal;

static const char *next_field(const char *field, const char *end) {
    return field < end ? field + strlen(field) + 1 : "";
}

/* The address is how an agent tells that this ghost lives, even while it is stopped. */
static void take_name(void) {
    uint64_t number;
    if (getrandom(&number, sizeof number, 0) != sizeof number)
        errand_stay("the kernel gave its ghost no random number", STATUS_LOST);
    snprintf(name, sizeof name, "%016" PRIx64, number);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = sprintf(address.sun_path + 1, "bpspool-ghost-%s", name);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (bind(fd, (void *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length) < 0)
        errand_stay("its ghost cannot open a socket; raise `ulimit -n`", STATUS_LOST);
}

static int dial(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int folder = open(errand.agent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int fd = folder < 0 ? -1 : socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 && errno == EMFILE && !errand.node[0])
        errand_stay("its ghost cannot open a socket; raise `ulimit -n`", STATUS_LOST);
    /* The directory's own name may be too long for an address. */
    sprintf(address.sun_path, "%s/streams.sock", proc_fd_path(folder));
    if (fd >= 0 && connect(fd, (void *)&address, sizeof address) < 0) {
        close(fd);
        fd = -1;
    }
    close(folder);
    return fd;
}

static ssize_t await_packet(int fd, char *packet) {
    ssize_t length = -1;
    while (length < 0 && poll(&(struct pollfd){fd, POLLIN, 0}, 1, patience * 1000) != 0)
        length = recv(fd, packet, ANSWER_MAX - 1, 0);
    packet[length < 0 ? 0 : length] = 0;
    return length;
}

void circuit_on_notice(const char *packet, size_t length) {
    if (packet[0] != LETTER_REFUSAL)
        return;
    refusal.patience = atof(packet + 1);
    snprintf(refusal.line, sizeof refusal.line, "%s", next_field(packet, packet + length));
}

static void take_placement(const char *packet, size_t length) {
    const char *end = packet + length, *slot = next_field(packet, end);
    const char *third = next_field(slot, end);
    snprintf(errand.node, sizeof errand.node, "%.255s", packet + 1);
    errand.slot = atoi(slot);
    if (packet[0] == LETTER_IN_PLACE)
        errand_run_in_place(third, third + strlen(third) + 1, end);
    patience = atof(third);
    errand.view_elsewhere |= *next_field(third, end) == '1';
}

/* The hub puts the two ends of a pipe on one node if it can. */
static uintmax_t pipe_at(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode) ? status.st_ino : 0;
}

/* A named node keeps its own files but for these: see Views.entrance in nodeagent/view/. */
static size_t add_wanted_paths(char *fields) {
    char buffer[PATH_MAX], *directory = getcwd(buffer, sizeof buffer);
    const char *paths[] = {getenv("HOME"), errand.any_directory ? "" : directory, directory,
                           getenv("TMPDIR")};
    size_t length = 0;
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
        length += sprintf(fields + length, "%.*s", PATH_MAX - 256, paths[i] ? paths[i] : "") + 1;
    return length;
}

static bool try_once(void) {
    static char packet[ANSWER_MAX];
    int fd = dial();
    if (fd < 0)
        return false;
    ssize_t length = sprintf(packet, "%c%.64s%c%s%c%s%c%d", LETTER_OPEN, errand.attempt, 0, name, 0,
                             errand.node, 0, !channel_heard());
    length += sprintf(packet + length, "%c%d%c%d%c%ju%c%ju", 0, errand.handover.arming.in_brood, 0,
                      retry_is_under_way(), 0, pipe_at(STDIN_FILENO), 0, pipe_at(STDOUT_FILENO));
    if (errand.context.by_hand)
        length += add_wanted_paths(packet + length + 1);
    send(fd, packet, length + 1, MSG_NOSIGNAL);
    /* The agent hangs up first. It takes a ghost that does so for dead. */
    while ((length = await_packet(fd, packet)) > 0) {
        if (packet[0] == LETTER_PLACED || packet[0] == LETTER_IN_PLACE) {
            take_placement(packet, length);
            channel_attach(fd);
            return true;
        }
        circuit_on_notice(packet, length);
    }
    close(fd);
    return false;
}

static void give_up_after(double waited) {
    if (refusal.line[0] && waited >= refusal.patience)
        errand_fail(refusal.line);
    if (!refusal.line[0] && waited >= patience) {
        snprintf(refusal.line, sizeof refusal.line,
                 "lost contact with %s: this host's agent does not answer; start it again",
                 errand.node[0] ? errand.node : "the nodes");
        errand_fail(refusal.line);
    }
    refusal.line[0] = 0;
}

void circuit_open(void) {
    static double broken_since;
    static uint64_t heard;
    if (!name[0])
        take_name();
    /* A circuit that broke before the keeper was heard on it does not end an outage. */
    bool new_outage = !broken_since || heard != channel_heard();
    heard = channel_heard();
    if (new_outage)
        broken_since = monotonic_seconds();
    if (new_outage && try_once())
        return;
    if (errand.handover.arming.in_brood && !errand.node[0])
        errand_stay("its parent's node could not reach the master", STATUS_LOST);
    do {
        double waited = monotonic_seconds() - broken_since;
        give_up_after(waited);
        double pause = 5000 + waited * 1e5;
        usleep(pause < LONGEST_PAUSE_MICROSECONDS ? pause : LONGEST_PAUSE_MICROSECONDS);
    } while (!try_once());
}
