#include "libssl.h"

#include <dlfcn.h>

#include "tunnel.h"

struct libssl libssl;

static void *find(void *library, const char *name) {
    void *address = library ? dlsym(library, name) : NULL;
    if (!address)
        tunnel_fail("cannot use OpenSSL", dlerror());
    return address;
}

void libssl_load(const char *path) {
    void *library = dlopen(path, RTLD_LAZY);
#define LOAD(result, name, ...) libssl.name = find(library, #name);
    LIBSSL_CALLS(LOAD)
}
