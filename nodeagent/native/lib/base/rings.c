#include "rings.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* The memory has both rings' counts, and then the bytes of each. Those are mapped twice in a row, so
   that no piece wraps around. */
enum { COUNTS_BYTES = 64 << 10, MAPPED_BYTES = COUNTS_BYTES + 4 * RING_BYTES };

struct count {
    _Alignas(64) _Atomic uint64_t bytes;
    _Atomic uint64_t awaited; /* The other side sleeps until `bytes` is this. Or 0. */
};

struct ring {
    struct count written, read;
};

int rings_make(void) {
    int memory = memfd_create("rings", MFD_CLOEXEC);
    if (memory < 0 || ftruncate(memory, COUNTS_BYTES + 2 * RING_BYTES) == 0)
        return memory;
    close(memory);
    return -1;
}

static bool map_at(char *place, size_t length, int memory, off_t offset) {
    return mmap(place, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory, offset) !=
           MAP_FAILED;
}

bool rings_open(struct rings *rings, int memory, int socket, bool is_tunnel) {
    char *start = mmap(NULL, MAPPED_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return false;
    char *bytes = start + COUNTS_BYTES;
    bool is_mapped = map_at(start, COUNTS_BYTES, memory, 0);
    for (int i = 0; i < 4; i++)
        is_mapped &=
            map_at(bytes + i * RING_BYTES, RING_BYTES, memory, COUNTS_BYTES + i / 2 * RING_BYTES);
    if (!is_mapped) {
        munmap(start, MAPPED_BYTES);
        return false;
    }
    *rings = (struct rings){.in = (struct ring *)start + !is_tunnel,
                            .out = (struct ring *)start + is_tunnel,
                            .memory = start,
                            .in_bytes = bytes + !is_tunnel * 2 * RING_BYTES,
                            .out_bytes = bytes + is_tunnel * 2 * RING_BYTES,
                            .socket = socket};
    return true;
}

void rings_close(struct rings *rings) {
    if (!rings->in)
        return;
    munmap(rings->memory, MAPPED_BYTES);
    close(rings->socket);
    *rings = (struct rings){0};
}

/* Whatever the other side has stored, no piece reaches beyond the mapping. */
static size_t within_ring(uint64_t length) { return length < RING_BYTES ? length : RING_BYTES; }

size_t rings_readable(const struct rings *rings, const char **bytes) {
    if (bytes)
        *bytes = rings->in_bytes + rings->read % RING_BYTES;
    return within_ring(rings->in->written.bytes - rings->read);
}

size_t rings_writable(const struct rings *rings, char **bytes) {
    if (bytes)
        *bytes = rings->out_bytes + rings->written % RING_BYTES;
    return RING_BYTES - within_ring(rings->written - rings->out->read.bytes);
}

void rings_consume(struct rings *rings, size_t length) {
    rings->in->read.bytes = rings->read += length;
}

void rings_produce(struct rings *rings, size_t length) {
    rings->out->written.bytes = rings->written += length;
}

static bool ends_wait(struct count *count) {
    uint64_t awaited = count->awaited;
    return awaited && count->bytes >= awaited && atomic_exchange(&count->awaited, 0);
}

/* A socket that takes no more has enough in it to wake the other side. */
void rings_notify(struct rings *rings) {
    bool has_data = ends_wait(&rings->out->written), has_room = ends_wait(&rings->in->read);
    if (has_data || has_room)
        send(rings->socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Each side stores before it looks, so one of the two sees the other. */
bool rings_await(struct rings *rings, size_t readable, size_t writable) {
    rings->in->written.awaited = readable ? rings->read + readable : 0;
    rings->out->read.awaited = writable ? rings->written + writable - RING_BYTES : 0;
    return !(readable && rings_readable(rings, NULL) >= readable) &&
           !(writable && rings_writable(rings, NULL) >= writable);
}

bool rings_woken(struct rings *rings, short events) {
    rings->in->written.awaited = rings->out->read.awaited = 0;
    if (!events)
        return true;
    ssize_t length = recv(rings->socket, &(char){0}, 1, MSG_DONTWAIT);
    return length > 0 || (length < 0 && (errno == EAGAIN || errno == EINTR));
}

void rings_rest(struct rings *rings) {
    if (rings->in && rings->rested != rings->written && rings_writable(rings, NULL) == RING_BYTES) {
        madvise(rings->out_bytes, RING_BYTES, MADV_REMOVE);
        rings->rested = rings->written;
    }
}
