#include "control.h"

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

#include "executable.h"
#include "needs.h"
#include "program.h"
#include "retry.h"
#include "waiting.h"

enum { DEFAULT_PATIENCE = 60, MESSAGE_MAX = 24 << 10 };
static const double FIRST_PAUSE = 0.005, LONGEST_PAUSE = 0.5, OVERSLEPT = 1;
static const char NO_SOCKET[] = "its ghost cannot open a socket; raise `ulimit -n`";

static int agent = -1, name_holder = -1;
static short events;
static char name[17];
static uint8_t buffer[MESSAGE_MAX];
static double patience = DEFAULT_PATIENCE, away_since, next_dial, placed_at;
static struct {
    const char *kind;
    char *subject;
    int status;
} obstacle;
static bool must_refuse; /* Its agent has said so. */

/* The address is how an agent tells that this ghost lives, even while it is stopped. */
static void take_name(void) {
    uint64_t number;
    if (getrandom(&number, sizeof number, 0) != sizeof number)
        program_stay("the kernel gave its ghost no random number");
    snprintf(name, sizeof name, "%016" PRIx64, number);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = sprintf(address.sun_path + 1, "bpspool-ghost-%s", name);
    close(name_holder);
    name_holder = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (bind(name_holder, (void *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length))
        program_stay(NO_SOCKET);
}

static void control_close(void) {
    if (agent >= 0)
        close(agent);
    agent = -1;
}

static bool dial(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int folder = open(program.agent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    agent = folder < 0 ? -1 : socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (agent < 0 && errno == EMFILE && !program.node[0])
        program_stay(NO_SOCKET);
    /* The directory's own name may be too long for an address. */
    sprintf(address.sun_path, "%s/ghosts.sock", proc_fd_path(folder));
    if (agent >= 0 && connect(agent, (void *)&address, sizeof address) < 0)
        control_close();
    close(folder);
    return agent >= 0;
}

static void send_message(const struct writer *message) {
    if (agent >= 0)
        send(agent, message->start, message->at - message->start, MSG_NOSIGNAL);
}

/* The hub puts the two ends of a pipe on one node if it can. */
static uint64_t pipe_at(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode) ? status.st_ino : 0;
}

/* A node that was named keeps its own files but for these: see nodeagent/view/. */
static void write_wanted_paths(struct writer *ask) {
    char place[PATH_MAX], *directory = getcwd(place, sizeof place);
    const char *paths[] = {getenv("HOME"), program.any_directory ? "" : directory, directory,
                           getenv("TMPDIR")};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
        paths[i] = paths[i] && strlen(paths[i]) < PATH_MAX ? paths[i] : "";
    write_list(ask, "wanted", paths, sizeof paths / sizeof *paths);
}

static void send_ask(void) {
    char command[NAME_MAX + 1];
    snprintf(command, sizeof command, "%s", base_name(program.path));
    struct writer ask = writer_begin(buffer, sizeof buffer, retry_is_undecided() ? "Failed" : "Ask");
    write_text(&ask, "attempt", program.attempt);
    write_text(&ask, "ghost", name);
    write_bytes(&ask, "command", command);
    write_text(&ask, "node", program.node);
    if (retry_is_undecided()) {
        retry_write_failure(&ask);
        return send_message(&ask);
    }
    write_flag(&ask, "by_hand", program.context.by_hand);
    write_flag(&ask, "service", program.is_service);
    write_flag(&ask, "descendant", program.handover.hook.is_descendant);
    write_flag(&ask, "started", program.started);
    write_flag(&ask, "ended", program.ended);
    write_number(&ask, "placed_for", placed_at ? monotonic_seconds() - placed_at + 1 : 0);
    write_number(&ask, "reads", pipe_at(STDIN_FILENO));
    write_number(&ask, "writes", pipe_at(STDOUT_FILENO));
    if (program.context.by_hand && !program.is_service) /* That joins the moved programs' view. */
        write_wanted_paths(&ask);
    needs_write(&ask);
    retry_write_wishes(&ask);
    send_message(&ask);
}

/* A job must not succeed without the program, so the ghost waits on unless it can see to that. */
static void give_up(void) {
    char line[sizeof program.node + 96];
    snprintf(line, sizeof line, "lost contact with %s: this host's agent does not answer; "
             "start it again", program.node[0] ? program.node : "the nodes");
    if (program_fail_job(FAILURE_LOST, line) || access(program.agent, F_OK) < 0)
        program_die(line);
    program_warn("%s", line);
    patience = 1e18;
}

static void dial_when_due(void) {
    double now = monotonic_seconds();
    /* While the ghost was stopped, an agent may have come, and told the keeper to wait on. */
    if (!away_since || now > next_dial + OVERSLEPT)
        away_since = now;
    if (now >= next_dial && dial()) {
        away_since = 0;
        next_dial = now + FIRST_PAUSE;
        return send_ask();
    }
    if (now >= next_dial) {
        if (program.handover.hook.is_descendant && !program.node[0] && !job_is_elastic())
            program_stay("its parent's node could not reach the master");
        if (now - away_since >= patience && !retry_is_undecided())
            give_up();
        double pause = FIRST_PAUSE + (now - away_since) / 10;
        next_dial = now + (pause < LONGEST_PAUSE ? pause : LONGEST_PAUSE);
    }
    wait_at_most(next_dial - now);
}

static ssize_t receive(int *descriptor) {
    _Alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof *descriptor)];
    struct msghdr header = {.msg_iov = &(struct iovec){buffer, sizeof buffer},
                            .msg_iovlen = 1,
                            .msg_control = rights,
                            .msg_controllen = sizeof rights};
    ssize_t length = recvmsg(agent, &header, MSG_CMSG_CLOEXEC);
    if (length > 0 && CMSG_FIRSTHDR(&header))
        memcpy(descriptor, CMSG_DATA(CMSG_FIRSTHDR(&header)), sizeof *descriptor);
    return length;
}

static void take_node(struct value answer) {
    size_t length;
    const char *node = value_bytes(field(answer, "node"), &length);
    snprintf(program.node, sizeof program.node, "%.*s", (int)length, node ? node : "");
}

static void on_run_there(struct value answer, int connection) {
    if (connection < 0 && !program.node[0])
        program_stay(NO_SOCKET);
    if (program.refused && value_is(field(answer, "node"), program.node)) {
        close(connection); /* The agent sent it before it heard of the refusal. */
        return;
    }
    program.refused = false;
    placed_at = placed_at ?: monotonic_seconds();
    take_node(answer);
    program.slot = value_number(field(answer, "slot"));
    program.is_assigned = value_number(field(answer, "elastic"));
    program.grant = value_unsigned(field(answer, "grant"));
    patience = value_number(field(answer, "patience"));
    channel_attach(connection);
}

static void obey(struct value answer, int connection) {
    struct value type = field(answer, "type");
    slot_wait_ends();
    if (value_is(type, "RunThere"))
        return on_run_there(answer, connection);
    if (value_is(type, "RunHere")) {
        take_node(answer);
        program_run_here(answer);
    }
    if (retry_obey(answer))
        return;
    const char *line = value_text(field(answer, "line")) ?: "its agent is another build";
    if (value_is(type, "Refuse")) {
        obstacle_note("node", line);
        must_refuse = true;
        return wait_at_most(0);
    }
    if (value_is(type, "Stay"))
        program_stay(line);
    if (value_is(type, "Die"))
        program_die(line);
    program_fail(line, value_number(field(answer, "status")) ?: STATUS_FAILED);
}

/* A keeper that has refused stays so. The next agent gets what looks like another program. */
static void on_agent_gone(void) {
    control_close();
    if (!program.refused)
        return;
    take_name();
    program.refused = false;
    if (!program.context.by_hand)
        program.node[0] = 0;
}

void control_pump(void) {
    int connection = -1;
    ssize_t length = agent >= 0 && events ? receive(&connection) : -1;
    if (length > 0) {
        obey((struct value){buffer, buffer + length}, connection);
    } else if (length == 0) {
        on_agent_gone();
    }
    events = 0;
    if (agent < 0)
        dial_when_due();
    if (agent >= 0)
        wait_for(agent, POLLIN, &events);
}

static void await_connection(void) {
    for (control_pump(); !channel_attached() && !must_refuse; control_pump()) {
        slot_wait_goes_on();
        wait_now();
    }
}

void control_ask(void) {
    take_name();
    await_connection();
}

void control_tell(const char *type) {
    struct writer message = writer_begin(buffer, sizeof buffer, type);
    send_message(&message);
}

void control_tell_exit(const struct ending *ending) {
    if (!program.is_assigned)
        return;
    struct writer message = writer_begin(buffer, sizeof buffer, "Exited");
    write_number(&message, "peak_memory", ending->peak_kilobytes * 1024);
    write_flag(&message, "lingers", ending->descendants);
    send_message(&message);
}

void control_finish(void) {
    control_tell("AllEnded");
    control_close();
}

void control_begin_again(double pause) {
    control_close();
    take_name();
    program.refused = program.is_assigned = false;
    placed_at = away_since = program.grant = 0;
    next_dial = monotonic_seconds() + pause;
}

void obstacle_note(const char *kind, const char *subject) {
    if (obstacle.kind)
        return;
    obstacle.kind = kind;
    obstacle.subject = strndup(subject, 2 * PATH_MAX);
    obstacle.status = STATUS_FAILED;
}

void obstacle_from_node(const struct message *refusal) {
    char *line = strndup(refusal->data, refusal->length);
    obstacle_note("node", line ?: "");
    obstacle.status = refusal->value & 0xff;
    free(line);
}

bool obstacle_found(void) { return obstacle.kind; }

void control_refuse(void) {
    struct writer message = writer_begin(buffer, sizeof buffer, "Refused");
    write_text(&message, "obstacle", obstacle.kind);
    write_bytes(&message, "subject", obstacle.subject ?: "");
    write_number(&message, "status", obstacle.status);
    send_message(&message);
    free(obstacle.subject);
    obstacle.kind = NULL;
    must_refuse = false;
    program.refused = true;
    placed_at = program.grant = 0;
    channel_reset();
    if (agent < 0)
        on_agent_gone();
    await_connection();
}

bool control_is_agent(int pid) {
    struct ucred peer;
    return getsockopt(agent, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 && peer.pid == pid;
}
