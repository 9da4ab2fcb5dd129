/* A client or a server that the hook cannot enter, for test_network.py.

   own_calls HOST ask|serve PORT|@NAME...
   own_calls HOST lock DIRECTORY...
   own_calls HOST record-lock FD...
   own_calls HOST kill PID...
   own_calls HOST datagram PORT...

   It acts as talk.py does. With -DGO it has the note that Go's linker leaves. Like Go, it makes its
   calls itself, in a thread other than the first, where signals keep interrupting them. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#ifdef GO
__asm__(".pushsection .note.go.buildid, \"a\", %note\n"
        ".balign 4\n.long 4, 4, 4\n.ascii \"Go\\0\\0none\"\n.popsection");
#endif

static char host[64];
static sigset_t alarms;

static int open_with(long call, const char *word) {
    struct sockaddr_in port = {AF_INET, htons(atoi(word)), {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_un name = {AF_UNIX};
    strcpy(name.sun_path + 1, word + 1);
    int fd = socket(*word == '@' ? AF_UNIX : AF_INET, SOCK_STREAM, 0);
    long result = *word == '@' ? syscall(call, fd, &name, sizeof name.sun_family + strlen(word))
                               : syscall(call, fd, &port, sizeof port);
    return result < 0 ? -1 : fd;
}

static void ask(const char *word) {
    char said[64] = "";
    ualarm(1000, 1000);
    int fd = open_with(SYS_connect, word);
    ualarm(0, 0);
    puts(fd < 0 || read(fd, said, sizeof said - 1) < 0 ? strerror(errno) : said);
}

static void serve(const char *word) {
    int fd = open_with(SYS_bind, word);
    if (fd < 0 || syscall(SYS_listen, fd, 8) < 0)
        return (void)puts(strerror(errno));
    close(creat("listening", 0600));
    while (access("quit", F_OK) < 0) {
        int client = poll(&(struct pollfd){fd, POLLIN}, 1, 20) > 0 ? accept(fd, NULL, NULL) : -1;
        dprintf(client, "%s", host);
        close(client);
    }
}

static void lock(const char *path) {
    puts(syscall(SYS_flock, open(path, O_RDONLY), LOCK_EX | LOCK_NB) < 0 ? strerror(errno) : "locked");
}

static void lock_record(const char *fd) {
    struct flock found = {.l_type = F_WRLCK}, wanted = found;
    syscall(SYS_fcntl, atoi(fd), F_GETLK, &found);
    printf("%s, ", found.l_type == F_UNLCK ? "free" : "held");
    puts(syscall(SYS_fcntl, atoi(fd), F_SETLK, &wanted) < 0 ? strerror(errno) : "locked");
}

static void terminate(const char *pid) { puts(syscall(SYS_kill, atoi(pid), 15) < 0 ? strerror(errno) : "killed"); }

static void send_datagram(const char *word) {
    struct sockaddr_in port = {AF_INET, htons(atoi(word)), {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    puts(syscall(SYS_sendto, fd, "x", 1, 0, &port, sizeof port) < 0 ? strerror(errno) : "sent");
}

static void *work(void *argv) {
    char **words = argv;
    pthread_sigmask(SIG_UNBLOCK, &alarms, NULL);
    void (*const verbs[])(const char *) = {['a'] = ask,       ['s'] = serve,         ['l'] = lock,
                                           ['k'] = terminate, ['d'] = send_datagram, ['r'] = lock_record};
    for (char **word = words + 3; *word; word++)
        verbs[(int)*words[2]](*word);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    gethostname(host, sizeof host);
    if (argc < 4 || strcmp(host, argv[1]))
        return 99;
    signal(SIGALRM, (void (*)(int))getpid);
    sigaddset(&alarms, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &alarms, NULL);
    return pthread_create(&thread, NULL, work, argv) || pthread_join(thread, NULL);
}
