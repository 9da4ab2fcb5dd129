/* Asks the master for the addresses of a name that this node does not know. libc is then given
 * each address in the name's place, so the results are its own, and freeaddrinfo takes them. */
#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "ask_connector.h"

#define COUNT(array) (sizeof array / sizeof *array)

/* The node's name server did not answer, and the master's did. Each wait for it can take 20 s. */
static bool asks_master_first;

static bool resolve_on_master(const char *name, struct resolved_name *found) {
    return name && *name && hook_role() == ROLE_NODE &&
           ask_connector("resolve", name, -1, found, sizeof *found);
}

static bool addresses_from_master(const char *name, const char *service, struct addrinfo hints,
                                  struct addrinfo **results) {
    struct resolved_name found;
    if (hints.ai_flags & AI_NUMERICHOST || !resolve_on_master(name, &found)) return false;
    bool wants_canonical = hints.ai_flags & AI_CANONNAME;
    /* It is the master's addresses that say which families are of use. */
    hints.ai_flags = (hints.ai_flags & ~(AI_ADDRCONFIG | AI_CANONNAME)) | AI_NUMERICHOST;
    struct addrinfo *first = NULL, **last = &first;
    for (size_t i = 0; i < COUNT(found.addresses) && *found.addresses[i]; i++)
        if (WRAPPED(getaddrinfo)(found.addresses[i], service, &hints, last) == 0)
            while (*last) last = &(*last)->ai_next;
    if (!first) return false;
    if (wants_canonical) first->ai_canonname = strdup(found.canonical);
    *results = first;
    return true;
}

EXPORTED int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                         struct addrinfo **results) {
    struct addrinfo wanted = hints ? *hints : (struct addrinfo){0};
    bool has_asked = asks_master_first && name && strcmp(name, "localhost") &&
                     strspn(name, "0123456789.") < strlen(name) && !strchr(name, ':');
    if (has_asked && addresses_from_master(name, service, wanted, results)) return 0;
    int error = WRAPPED(getaddrinfo)(name, service, hints, results);
    bool is_unknown = error == EAI_NONAME || error == EAI_AGAIN || error == EAI_NODATA || error == EAI_FAIL;
    if (!is_unknown || has_asked || !addresses_from_master(name, service, wanted, results)) return error;
    asks_master_first |= error == EAI_AGAIN;
    return 0;
}

/* The older calls are for IPv4. */
static const char *first_ipv4(const char *name, struct resolved_name *found) {
    if (!resolve_on_master(name, found)) return NULL;
    for (size_t i = 0; i < COUNT(found->addresses); i++)
        if (*found->addresses[i] && !strchr(found->addresses[i], ':')) return found->addresses[i];
    return NULL;
}

EXPORTED struct hostent *gethostbyname(const char *name) {
    struct resolved_name found;
    struct hostent *host = WRAPPED(gethostbyname)(name);
    const char *address = host ? NULL : first_ipv4(name, &found);
    return address ? WRAPPED(gethostbyname)(address) : host;
}

EXPORTED int gethostbyname_r(const char *name, struct hostent *host, char *buffer, size_t size,
                             struct hostent **result, int *cause) {
    struct resolved_name found;
    int error = WRAPPED(gethostbyname_r)(name, host, buffer, size, result, cause);
    const char *address = *result || error == ERANGE ? NULL : first_ipv4(name, &found);
    return address ? WRAPPED(gethostbyname_r)(address, host, buffer, size, result, cause) : error;
}
