/* Preloaded into MPICH's ranks, to keep MPI_Finalize from hanging over UCX's TCP transport.
 *
 * MPICH 4.0 disconnects from its peers and then blocks in a barrier on its PMI socket. There it
 * no longer acknowledges a slower peer's disconnect, so that peer never reaches the barrier
 * (pmodels/mpich#6596). This keeps UCX going for as long as such a rank waits on that socket. */
#include <dlfcn.h>
#include <poll.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
/* UCX may have been loaded privately, where only its caller can find it. */
#define REAL(name) ((__typeof__(&name))as_seen_from(__builtin_return_address(0), #name))

enum { PAUSE_MS = 1 };

static void *mpich_worker;
static unsigned (*progress)(void *worker);
static ssize_t (*next_read)(int fd, void *buffer, size_t size);
static __thread bool disconnecting;

static void *as_seen_from(const void *caller, const char *name) {
    void *found = dlsym(RTLD_NEXT, name);
    Dl_info object;
    if (!found && dladdr(caller, &object))
        found = dlsym(dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name);
    return found;
}

static bool is_mpich(const void *caller) {
    Dl_info object;
    return dladdr(caller, &object) && strstr(object.dli_fname, "/libmpi");
}

EXPORTED int ucp_worker_create(void *context, const void *parameters, void **worker) {
    int status = REAL(ucp_worker_create)(context, parameters, worker);
    if ((signed char)status == 0 && !mpich_worker && is_mpich(__builtin_return_address(0))) {
        progress = as_seen_from(__builtin_return_address(0), "ucp_worker_progress");
        mpich_worker = *worker;
    }
    return status;
}

EXPORTED void *ucp_disconnect_nb(void *endpoint) {
    disconnecting = is_mpich(__builtin_return_address(0));
    return REAL(ucp_disconnect_nb)(endpoint);
}

EXPORTED void ucp_worker_destroy(void *worker) {
    if (worker == mpich_worker) {
        mpich_worker = NULL;
        disconnecting = false;
    }
    REAL(ucp_worker_destroy)(worker);
}

__attribute__((constructor)) static void find_read(void) { next_read = dlsym(RTLD_NEXT, "read"); }

EXPORTED ssize_t read(int fd, void *buffer, size_t size) {
    const char *pmi = disconnecting && mpich_worker && progress ? getenv("PMI_FD") : NULL;
    if (pmi && atoi(pmi) == fd)
        while (poll(&(struct pollfd){fd, POLLIN, 0}, 1, progress(mpich_worker) ? 0 : PAUSE_MS) <= 0)
            continue;
    return next_read ? next_read(fd, buffer, size) : syscall(SYS_read, fd, buffer, size);
}
