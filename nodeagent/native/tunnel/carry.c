/* Carries the bytes of two pairs of rings (rings.h) inside the TLS connection.

   The first pair is for the ghost or the keeper. The second is for a view's client or server, to
   which that process hands it on; any other closes it. */
#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "handed.h"
#include "rings.h"
#include "tls.h"
#include "tunnel.h"

enum { CHANNEL, VIEW, PAIRS };
enum { PARTING_MILLISECONDS = 2000, IDLE_MILLISECONDS = 1000 };
enum { RECORD_BYTES = 16 << 10, FRAME_MAX = 8 * RECORD_BYTES };

/* It comes before each piece of a ring. */
struct frame {
    uint32_t pair, length;
};

enum progress { WAITS, CLOGGED, ENDED };

static struct rings pairs[PAIRS];
static struct frame incoming; /* Its length counts down. */
static size_t received;       /* Of that struct. */

static void hand_out_rings(int local) {
    int memory[PAIRS] = {rings_make(), rings_make()}, ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) < 0 ||
        !rings_open(&pairs[CHANNEL], memory[CHANNEL], local, true) ||
        !rings_open(&pairs[VIEW], memory[VIEW], ends[0], true))
        tunnel_fail("cannot share memory", strerror(errno));
    handed_send(local, "", 1, (int[]){memory[CHANNEL], memory[VIEW], ends[1]}, 3);
    close(memory[CHANNEL]);
    close(memory[VIEW]);
    close(ends[1]);
}

static size_t smaller(size_t one, size_t other) { return one < other ? one : other; }

/* The frame shares a TLS record with the first bytes, since each record has a cost of its own. */
static bool write_frame(int pair, const char *bytes, size_t length) {
    static struct {
        struct frame frame;
        char bytes[RECORD_BYTES - sizeof(struct frame)];
    } first;
    size_t head = smaller(length, sizeof first.bytes);
    first.frame = (struct frame){pair, length};
    memcpy(first.bytes, bytes, head);
    return tls_write(&first, sizeof first.frame + head) &&
           (head == length || tls_write(bytes + head, length - head));
}

static enum progress send_pieces(void) {
    for (bool has_taken = true; has_taken;) {
        has_taken = false;
        for (int pair = 0; pair < PAIRS; pair++) {
            const char *bytes;
            size_t length = pairs[pair].in ? rings_readable(&pairs[pair], &bytes) : 0;
            length = smaller(length, FRAME_MAX - sizeof(struct frame));
            if (!length || !tls_has_room(FRAME_MAX))
                continue;
            if (!write_frame(pair, bytes, length))
                return ENDED;
            rings_consume(&pairs[pair], length);
            has_taken = true;
        }
    }
    int clogged = tls_flush();
    return clogged < 0 ? ENDED : clogged ? CLOGGED : WAITS;
}

static enum progress deliver_pieces(void) {
    for (;;) {
        char *place = (char *)&incoming + received;
        size_t room = sizeof incoming - received;
        bool is_frame = room;
        if (!is_frame && (incoming.pair >= PAIRS || !pairs[incoming.pair].in || !incoming.length))
            return ENDED;
        if (!is_frame && !(room = rings_writable(&pairs[incoming.pair], &place)))
            return CLOGGED;
        ssize_t length = tls_read(place, is_frame ? room : smaller(room, incoming.length));
        if (length <= 0)
            return length ? ENDED : WAITS;
        if (is_frame) {
            received += length;
            continue;
        }
        rings_produce(&pairs[incoming.pair], length);
        received = (incoming.length -= length) ? received : 0;
    }
}

/* The agents close the far tunnel as soon as this one ends, so it waits until all has arrived. */
static void part(void) {
    static char dropped[64 << 10];
    rings_close(&pairs[VIEW]);
    for (enum progress outward; (outward = send_pieces()) != ENDED;) {
        if (outward == WAITS && rings_readable(&pairs[CHANNEL], NULL))
            continue;
        if (outward == WAITS)
            shutdown(NETWORK_FD, SHUT_WR);
        struct pollfd polls[] = {{AGENT_FD, POLLIN, 0},
                                 {NETWORK_FD, POLLIN | (outward == CLOGGED ? POLLOUT : 0), 0}};
        if (poll(polls, 2, PARTING_MILLISECONDS) <= 0 || polls[0].revents)
            return;
        if (polls[1].revents & ~POLLOUT && recv(NETWORK_FD, dropped, sizeof dropped, 0) <= 0)
            return;
    }
}

enum { AGENT = PAIRS, NETWORK, POLLS };

static void wait_for_work(struct pollfd polls[POLLS], enum progress inward, enum progress outward) {
    bool may_sleep = true;
    for (unsigned pair = 0; pair < PAIRS; pair++) {
        struct rings *rings = &pairs[pair];
        polls[pair] = (struct pollfd){rings->in ? rings->socket : -1, POLLIN, 0};
        if (!rings->in)
            continue;
        rings_notify(rings);
        may_sleep &= rings_await(rings, tls_has_room(FRAME_MAX),
                                 inward == CLOGGED && incoming.pair == pair ? RING_BYTES / 4 : 0);
    }
    short events = (inward == WAITS ? POLLIN : 0) | (outward == CLOGGED ? POLLOUT : 0);
    /* A hangup shows whether it is asked for or not, and must wait its turn. */
    polls[NETWORK] = (struct pollfd){events ? NETWORK_FD : -1, events, 0};
    polls[AGENT] = (struct pollfd){AGENT_FD, POLLIN, 0};
    if (poll(polls, POLLS, may_sleep ? IDLE_MILLISECONDS : 0) || !may_sleep)
        return;
    for (int pair = 0; pair < PAIRS; pair++)
        rings_rest(&pairs[pair]);
    poll(polls, POLLS, -1);
}

/* Packets that the process sends before it has found the rings are dropped. It repeats them. */
void carry(int local) {
    hand_out_rings(local);
    enum progress inward = CLOGGED; /* Bytes may have come in behind the handshake. */
    for (struct pollfd polls[POLLS] = {0}; !polls[AGENT].revents;) {
        if (!rings_woken(&pairs[CHANNEL], polls[CHANNEL].revents))
            return part();
        if (pairs[VIEW].in && !rings_woken(&pairs[VIEW], polls[VIEW].revents))
            rings_close(&pairs[VIEW]);
        enum progress outward = send_pieces();
        if (inward == CLOGGED)
            inward = deliver_pieces();
        else if (polls[NETWORK].revents & ~POLLOUT)
            inward = tls_fill() ? deliver_pieces() : ENDED;
        if (inward == ENDED || outward == ENDED || polls[NETWORK].revents & POLLERR)
            return;
        wait_for_work(polls, inward, outward);
    }
}
