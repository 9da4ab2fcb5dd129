/* Tells a heavy program how many cores are its own, whichever way it asks libc.
 *
 * OMP_NUM_THREADS would do that for fewer libraries, and a driver such as joblib would take it for
 * the user's word. The program is not confined: one that sets the mask that it was told gets back
 * the mask that it really had. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "hook.h"

extern long __sysconf(int name);

static cpu_set_t real, told;

static int own_cores(void) {
    return active_hook && active_hook->is_descendant ? active_hook->slots : 0;
}

/* The first is where the kernel has put the program, so that a crowd does not pile onto one. */
static void narrow(size_t size, cpu_set_t *set) {
    static int first = -1;
    int left = own_cores(), bits = (int)(8 * size);
    if (!left || CPU_COUNT_S(size, set) <= left) return;
    if (first < 0 && (first = sched_getcpu()) < 0) first = 0;
    memcpy(&real, set, size < sizeof real ? size : sizeof real);
    for (int step = 0; step < bits; step++) {
        int cpu = (first + step) % bits;
        if (CPU_ISSET_S(cpu, size, set) && left-- <= 0) CPU_CLR_S(cpu, size, set);
    }
    memcpy(&told, set, size < sizeof told ? size : sizeof told);
}

static bool is_as_told(size_t size, const cpu_set_t *set) {
    return CPU_COUNT(&told) && CPU_COUNT(&told) == CPU_COUNT_S(size, set) &&
           !memcmp(set, &told, size < sizeof told ? size : sizeof told);
}

EXPORTED int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set) {
    long filled = syscall(SYS_sched_getaffinity, pid, size > 1 << 30 ? 1 << 30 : size, set);
    if (filled < 0) return -1;
    memset((char *)set + filled, 0, size - (size_t)filled);
    if (own_cores() && (!pid || pid == getpid() || pid == syscall(SYS_gettid))) narrow(size, set);
    return 0;
}

EXPORTED int sched_setaffinity(pid_t pid, size_t size, const cpu_set_t *set) {
    if (set && is_as_told(size, set)) size = sizeof real, set = &real;
    return (int)syscall(SYS_sched_setaffinity, pid, size, set);
}

EXPORTED int pthread_getaffinity_np(pthread_t thread, size_t size, cpu_set_t *set) {
    if (pthread_equal(thread, pthread_self())) return sched_getaffinity(0, size, set) ? errno : 0;
    int (*next)(pthread_t, size_t, cpu_set_t *) = dlsym(RTLD_NEXT, "pthread_getaffinity_np");
    return next ? next(thread, size, set) : ENOSYS;
}

long cores_online(void) {
    long online = __sysconf(_SC_NPROCESSORS_ONLN);
    return own_cores() && own_cores() < online ? own_cores() : online;
}

EXPORTED int get_nprocs(void) { return (int)cores_online(); }
