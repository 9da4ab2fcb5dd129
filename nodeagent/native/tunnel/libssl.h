/* The calls of OpenSSL 1.1.1 and 3 that a tunnel makes, in the library that its agent names.

   They are declared here so that an install needs no headers. All of the types are opaque, and a
   test compares each declaration and number with OpenSSL's own. */
#pragma once

#include <stddef.h>

typedef struct bio_st BIO;
typedef struct ssl_st SSL;
typedef struct ssl_ctx_st SSL_CTX;
typedef struct ssl_method_st SSL_METHOD;
struct x509_store_ctx_st;

#define LIBSSL_NUMBERS(X)                                                                          \
    X(SSL_CTRL_SET_MIN_PROTO_VERSION, 123)                                                         \
    X(SSL_ERROR_WANT_READ, 2)                                                                      \
    X(SSL_VERIFY_PEER, 1)                                                                          \
    X(TLS1_3_VERSION, 0x0304)

#define LIBSSL_CALLS(X)                                                                            \
    X(size_t, BIO_ctrl_get_write_guarantee, BIO *)                                                 \
    X(int, BIO_new_bio_pair, BIO **, size_t, BIO **, size_t)                                       \
    X(int, BIO_nread, BIO *, char **, int)                                                         \
    X(int, BIO_nread0, BIO *, char **)                                                             \
    X(int, BIO_nwrite, BIO *, char **, int)                                                        \
    X(int, BIO_nwrite0, BIO *, char **)                                                            \
    X(unsigned long, ERR_get_error, void)                                                          \
    X(const char *, ERR_reason_error_string, unsigned long)                                        \
    X(long, SSL_CTX_ctrl, SSL_CTX *, int, long, void *)                                            \
    X(SSL_CTX *, SSL_CTX_new, const SSL_METHOD *)                                                  \
    X(int, SSL_CTX_set_ciphersuites, SSL_CTX *, const char *)                                      \
    X(int, SSL_CTX_set_num_tickets, SSL_CTX *, size_t)                                             \
    X(void, SSL_CTX_set_psk_client_callback, SSL_CTX *,                                            \
      unsigned (*)(SSL *, const char *, char *, unsigned, unsigned char *, unsigned))              \
    X(void, SSL_CTX_set_psk_server_callback, SSL_CTX *,                                            \
      unsigned (*)(SSL *, const char *, unsigned char *, unsigned))                                \
    X(void, SSL_CTX_set_verify, SSL_CTX *, int, int (*)(int, struct x509_store_ctx_st *))          \
    X(int, SSL_accept, SSL *)                                                                      \
    X(int, SSL_connect, SSL *)                                                                     \
    X(int, SSL_get_error, const SSL *, int)                                                        \
    X(SSL *, SSL_new, SSL_CTX *)                                                                   \
    X(int, SSL_read, SSL *, void *, int)                                                           \
    X(int, SSL_session_reused, const SSL *)                                                        \
    X(void, SSL_set_bio, SSL *, BIO *, BIO *)                                                      \
    X(int, SSL_write, SSL *, const void *, int)                                                    \
    X(const SSL_METHOD *, TLS_method, void)

#define AS_NUMBER(name, value) LIB_##name = value,
enum { LIBSSL_NUMBERS(AS_NUMBER) };

#define AS_POINTER(result, name, ...) result (*name)(__VA_ARGS__);
extern struct libssl {
    LIBSSL_CALLS(AS_POINTER)
} libssl;

/* Fills `libssl`, or fails the tunnel. */
void libssl_load(const char *path);
