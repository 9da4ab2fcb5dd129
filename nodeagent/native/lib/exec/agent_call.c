#include "agent_call.h"

#include <endian.h>
#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "packets.h"
#include "scoreboard.h"

/* An agent that restarts is waited for as long as a new ghost would. */
enum { PACKET_MAX = 192, PAUSE_NANOSECONDS = 100 * 1000 * 1000, PAUSES_A_SECOND = 10, PAUSES_MAX = 600 };
enum { NO_ANSWER = -1 };

/* Control messages (nodeagent/moving/messages.py). The hook does not link their writer. */
static char *put_text(char *at, const char *text) {
    *at++ = (char)0xd9;
    *at++ = (char)strlen(text);
    return stpcpy(at, text);
}

static char *put_number(char *at, const char *name, int32_t number) {
    uint32_t bytes = htobe32((uint32_t)number);
    at = put_text(at, name);
    *at++ = (char)0xd2;
    return mempcpy(at, &bytes, sizeof bytes);
}

static char *put_start(char *at, int more_fields, const char *type, const char *attempt) {
    *at++ = (char)(0x82 + more_fields);
    return put_text(put_text(put_text(put_text(at, "type"), type), "attempt"), attempt);
}

/* Raw calls, because libc's are cancellation points: a reaped child's status would be lost. */
static int call(const char *directory, const char *packet, size_t length) {
    unsigned char answer;
    long done = -1;
    int agent = packets_connect(directory, "/ghosts.sock");
    if (agent < 0)
        return (errno == ENOENT || errno == ECONNREFUSED) && access(directory, F_OK) == 0 ? NO_ANSWER : false;
    if (syscall(SYS_sendto, agent, packet, length, MSG_NOSIGNAL, NULL, 0) > 0)
        done = TEMP_FAILURE_RETRY(syscall(SYS_read, agent, &answer, 1));
    syscall(SYS_close, agent);
    return done == 1 ? answer == 0xc3 : NO_ANSWER;
}

static bool has_had_ghosts(const struct hook_environment *hook) {
    return access(hook->scoreboard, F_OK) == 0;
}

static void pause_once(void) {
    struct timespec left = {0, PAUSE_NANOSECONDS};
    while (syscall(SYS_nanosleep, &left, &left) < 0 && errno == EINTR) continue;
}

/* The next agent will not know of a ghost that died in its absence, so only time can tell. */
static void outwait_keepers(const struct hook_environment *hook) {
    uint64_t pauses = (uint64_t)scoreboard_patience(hook->scoreboard) * PAUSES_A_SECOND;
    while (pauses-- && has_had_ghosts(hook) && !scoreboard_says_failed(hook->scoreboard)) pause_once();
}

void agent_await_killed(const struct hook_environment *hook) {
    int saved = errno;
    char packet[PACKET_MAX], *end = put_start(packet, 0, "AwaitKilled", hook->attempt);
    if (has_had_ghosts(hook) && call(hook->agent, packet, end - packet) == NO_ANSWER) outwait_keepers(hook);
    errno = saved;
}

static bool send_signal(const struct hook_environment *hook, pid_t target, int signal, int hosts) {
    int saved = errno, answer = false;
    char packet[PACKET_MAX], *end = put_start(packet, 3, "SendSignal", hook->attempt);
    end = put_number(put_number(put_number(end, "pid", target), "signal", signal), "hosts", hosts);
    for (int pauses = hook->is_descendant || has_had_ghosts(hook) ? PAUSES_MAX : 0; pauses--;) {
        answer = call(hook->agent, packet, end - packet);
        if (answer != NO_ANSWER || scoreboard_says_failed(hook->scoreboard)) break;
        pause_once();
    }
    errno = saved;
    return answer == true;
}

bool agent_signal(const struct hook_environment *hook, pid_t target, int signal) {
    return send_signal(hook, target, signal, 0);
}

bool agent_finds_pid(const struct hook_environment *hook, pid_t pid, int hosts) {
    return send_signal(hook, pid, 0, hosts);
}
