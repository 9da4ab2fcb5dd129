#include "tls.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "libssl.h"
#include "tunnel.h"

enum { QUEUE_BYTES = 288 << 10, RECORDS_OVERHEAD = 4096 };

static SSL *session;
/* The two ends of a queue in each direction. OpenSSL would make a system call for each record, or
   with its own read-ahead, shift the whole buffer after each. */
static BIO *inner, *outer;
static const char *shared_key;
static size_t key_length;

static unsigned give_key(SSL *ssl, const char *identity, unsigned char *key, unsigned room) {
    (void)ssl, (void)identity;
    if (key_length > room)
        return 0;
    memcpy(key, shared_key, key_length);
    return key_length;
}

static unsigned offer_key(SSL *ssl, const char *hint, char *identity, unsigned identity_room,
                          unsigned char *key, unsigned room) {
    snprintf(identity, identity_room, "bpspool");
    return give_key(ssl, hint, key, room);
}

static _Noreturn void fail(const char *act) {
    const char *reason = libssl.ERR_reason_error_string(libssl.ERR_get_error());
    tunnel_fail(act, reason ?: "the connection was closed");
}

/* The server has no certificate and the client trusts none, so only the key can succeed. */
static SSL_CTX *new_context(bool is_client) {
    SSL_CTX *context = libssl.SSL_CTX_new(libssl.TLS_method());
    if (!context ||
        !libssl.SSL_CTX_ctrl(context, LIB_SSL_CTRL_SET_MIN_PROTO_VERSION, LIB_TLS1_3_VERSION, 0) ||
        !libssl.SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256"))
        fail("cannot set TLS 1.3 up");
    if (is_client)
        libssl.SSL_CTX_set_verify(context, LIB_SSL_VERIFY_PEER, NULL);
    libssl.SSL_CTX_set_psk_client_callback(context, offer_key);
    libssl.SSL_CTX_set_psk_server_callback(context, give_key);
    libssl.SSL_CTX_set_num_tickets(context, 0);
    return context;
}

static bool wants_more(int result) {
    return libssl.SSL_get_error(session, result) == LIB_SSL_ERROR_WANT_READ;
}

void tls_shake_hands(bool is_client, const char *key, size_t length) {
    shared_key = key;
    key_length = length;
    session = libssl.SSL_new(new_context(is_client));
    if (!session || !libssl.BIO_new_bio_pair(&inner, QUEUE_BYTES, &outer, QUEUE_BYTES))
        fail("cannot set TLS 1.3 up");
    libssl.SSL_set_bio(session, inner, inner);
    for (;;) {
        int result = is_client ? libssl.SSL_connect(session) : libssl.SSL_accept(session);
        int clogged = tls_flush();
        if (result == 1 && libssl.SSL_session_reused(session))
            return;
        if (clogged < 0 || !wants_more(result))
            fail("the TLS handshake failed");
        struct pollfd polls[] = {{AGENT_FD, POLLIN, 0},
                                 {NETWORK_FD, POLLIN | (clogged ? POLLOUT : 0), 0}};
        if (poll(polls, 2, -1) > 0 && polls[0].revents)
            _exit(0);
        if (!tls_fill())
            fail("the TLS handshake failed");
    }
}

bool tls_fill(void) {
    char *room;
    int size = libssl.BIO_nwrite0(outer, &room);
    if (size <= 0)
        return true;
    ssize_t length = read(NETWORK_FD, room, size);
    if (length <= 0)
        return length < 0 && (errno == EAGAIN || errno == EINTR);
    libssl.BIO_nwrite(outer, &room, length);
    return true;
}

ssize_t tls_read(void *bytes, size_t length) {
    int result = libssl.SSL_read(session, bytes, length);
    return result > 0 ? result : wants_more(result) ? 0 : -1;
}

bool tls_has_room(size_t length) {
    return libssl.BIO_ctrl_get_write_guarantee(inner) >= length + RECORDS_OVERHEAD;
}

bool tls_write(const void *bytes, size_t length) {
    return libssl.SSL_write(session, bytes, length) > 0;
}

int tls_flush(void) {
    char *bytes;
    for (int length; (length = libssl.BIO_nread0(outer, &bytes)) > 0;) {
        ssize_t sent = send(NETWORK_FD, bytes, length, MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EAGAIN || errno == EINTR ? 1 : -1;
        libssl.BIO_nread(outer, &bytes, sent);
    }
    return 0;
}
