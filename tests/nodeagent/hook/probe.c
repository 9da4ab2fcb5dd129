/* Says where it runs; or, as `probe CALL PROGRAM`, starts a program through that call. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#define CALL(name) if (!strcmp(call, name))

static char *call, *program;

static int in_memory(void) {
    int fd = memfd_create("copy", 0);
    sendfile(fd, open(program, O_RDONLY), NULL, 1 << 24);
    return fd;
}

static int spawn(char **argv) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    CALL("spawn-in-sub") posix_spawn_file_actions_addchdir_np(&actions, "sub");
    pid_t pid;
    siginfo_t info;
    errno = (strcmp(call, "posix_spawnp") ? posix_spawn : posix_spawnp)(&pid, program, &actions,
                                                                        NULL, argv, environ);
    return errno ? -1 : waitid(P_PID, pid, &info, WEXITED);
}

static int vfork_once(char **argv) {
    if (!vfork()) _exit(execvp(program, argv));
    return wait(NULL) < 0 ? -1 : 0;
}

static int vfork_often(char **argv) {
    long pages[2];
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 20; i++) vfork_once(argv);
        FILE *statm = fopen("/proc/self/statm", "r");
        if (fscanf(statm, "%ld", &pages[round]) != 1) return -1;
        fclose(statm);
    }
    return printf("grew by %ld pages\n", pages[1] - pages[0]);
}

static int read_pipe(void) {
    FILE *stream = popen(program, "r");
    for (int c; (c = getc(stream)) != EOF;) putchar(c);
    return printf("status %d\n", WEXITSTATUS(pclose(stream)));
}

static int write_two_pipes(void) {
    FILE *first = popen(program, "w"), *second = popen(program, "w");
    fputs("one\n", first);
    fputs("two\n", second);
    return pclose(first) || pclose(second) ? -1 : 0;
}

static int start(void) {
    char *argv[] = {program, NULL};
    CALL("execve") return execve(program, argv, environ);
    CALL("execv") return execv(program, argv);
    CALL("execvp") return execvp(program, argv);
    CALL("execvpe") return execvpe(program, argv, environ);
    CALL("execl") return execl(program, program, NULL);
    CALL("execlp") return execlp(program, program, NULL);
    CALL("execle") return execle(program, program, NULL, environ);
    CALL("fexecve") return fexecve(open(program, O_RDONLY | O_CLOEXEC), argv, environ);
    CALL("execveat") return execveat(open(".", O_PATH | O_CLOEXEC), program, argv, environ, 0);
    CALL("memfd") return fexecve(in_memory(), argv, environ);
    CALL("vfork") return vfork_once(argv);
    CALL("vfork-often") return vfork_often(argv);
    CALL("system") return printf("status %d\n", WEXITSTATUS(system(program)));
    CALL("popen") return read_pipe();
    CALL("two-pipes") return write_two_pipes();
    return spawn(argv);
}

static void *run(void *unused) {
    if (start() < 0) puts(strerrorname_np(errno));
    return unused;
}

int main(int argc, char **argv) {
    if (argc < 3) return puts(getenv("MOVED") ? "moved" : "stayed") < 0;
    call = argv[1];
    program = argv[2];
    pthread_t thread;
    pthread_attr_t smallest;
    pthread_attr_init(&smallest);
    pthread_attr_setstacksize(&smallest, PTHREAD_STACK_MIN);
    return pthread_create(&thread, &smallest, run, NULL) || pthread_join(thread, NULL);
}
