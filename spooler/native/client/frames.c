/* Sends and receives whole frames. */
#include "frames.h"

#include <endian.h>
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

void bytes_reserve(struct bytes *bytes, size_t more) {
    if (bytes->size + more < bytes->room) return;
    bytes->room = 2 * bytes->room + more + 1;
    if (!(bytes->data = realloc(bytes->data, bytes->room))) err(2, "no memory for a request");
}

void bytes_add(struct bytes *bytes, const void *data, size_t size) {
    bytes_reserve(bytes, size);
    if (size) memcpy(bytes->data + bytes->size, data, size);
    bytes->data[bytes->size += size] = '\0';
}

bool write_all(int fd, const char *data, size_t size) {
    while (size) {
        ssize_t done = write(fd, data, size);
        if (done >= 0) data += done, size -= done;
        else if (errno == EAGAIN) poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1);
        else if (errno != EINTR) return false;
    }
    return true;
}

static bool read_all(int fd, char *data, size_t size) {
    while (size) {
        ssize_t done = read(fd, data, size);
        if (done > 0) data += done, size -= done;
        else if (done == 0 || errno != EINTR) return false;
    }
    return true;
}

bool frame_send(int fd, enum kind kind, const struct bytes *payload) {
    struct bytes frame = {0};
    bytes_add(&frame, &(uint32_t){htole32(payload->size)}, 4);
    bytes_add(&frame, &(char){kind}, 1);
    bytes_add(&frame, payload->data, payload->size);
    size_t sent = 0;
    while (sent < frame.size) {
        ssize_t done = send(fd, frame.data + sent, frame.size - sent, MSG_NOSIGNAL);
        if (done >= 0) sent += done;
        else if (errno != EINTR) break;
    }
    free(frame.data);
    return sent == frame.size;
}

bool frame_send_number(int fd, enum kind kind, int32_t number, const struct bytes *data) {
    struct bytes payload = {0};
    bytes_add(&payload, &(uint32_t){htole32(number)}, 4);
    if (data) bytes_add(&payload, data->data, data->size);
    bool sent = frame_send(fd, kind, &payload);
    free(payload.data);
    return sent;
}

bool frame_receive(int fd, enum kind *kind, struct bytes *payload) {
    char header[5];
    if (!read_all(fd, header, sizeof header)) return false;
    size_t size = (uint32_t)frame_number(&(struct bytes){header, sizeof header, 0});
    *kind = header[4];
    payload->size = 0;
    bytes_reserve(payload, size);
    payload->data[payload->size = size] = '\0';
    return read_all(fd, payload->data, size);
}

int32_t frame_number(const struct bytes *payload) {
    uint32_t number = 0;
    if (payload->size >= 4) memcpy(&number, payload->data, 4);
    return le32toh(number);
}
