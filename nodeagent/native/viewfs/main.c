/* The client's arguments and its loop.

       viewfs [cache=FOLDER] [cache_limit=BYTES] [turn_patience=SECONDS] [one_user]
              [system=TREE | nfs=TREE]... [FIXED_PATH...]

   The fixed paths are the server's. That of a directory has a slash at its end. */
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "viewfs.h"

static const double IDLE_SECONDS = 0.3;

/* Without its server the view answers nothing new, while the mounter ends the programs. An error
   could be taken for an answer, and the program might go on without its lock. */
static const double LOST_SECONDS = 3;

struct settings settings = {.turn_patience = 30};
static double next_wake;

void wake_by(double time) { next_wake = next_wake && next_wake < time ? next_wake : time; }

static const char *value_of(const char *argument, const char *keyword) {
    return strncmp(argument, keyword, strlen(keyword)) == 0 ? argument + strlen(keyword) : NULL;
}

static void add_fixed(char *path, char **arguments) {
    size_t length = strlen(path);
    bool is_directory = path[length - 1] == '/', is_system = false;
    path[length - is_directory] = 0;
    for (const char *tree; *arguments; arguments++)
        is_system |= (tree = value_of(*arguments, "system=")) && strcmp(tree, path) == 0;
    nodes_add_fixed(path, is_directory, is_system);
}

static void read_arguments(char **arguments, int count) {
    const char *value;
    char **next_tree = settings.nfs_trees = allocate((count + 1) * sizeof *next_tree);
    for (char **argument = arguments; *argument; argument++) {
        if (**argument == '/')
            add_fixed(*argument, arguments);
        else if ((value = value_of(*argument, "cache=")))
            settings.cache = value;
        else if ((value = value_of(*argument, "cache_limit=")))
            settings.cache_limit = atoll(value);
        else if ((value = value_of(*argument, "turn_patience=")))
            settings.turn_patience = atof(value);
        else if ((value = value_of(*argument, "nfs=")))
            *next_tree++ = (char *)value;
        else if (strcmp(*argument, "one_user") == 0)
            settings.has_one_user = true;
        else if (!value_of(*argument, "system="))
            errx(2, "%s is neither a path nor a setting", *argument);
    }
}

static _Noreturn void serve(void) {
    double end = 0;
    for (bool is_rested = false; !end || seconds_now() < end;) {
        next_wake = end;
        pipes_check();
        turns_check();
        coherence_check();
        open_ahead_check();
        struct pollfd polls[2 + TRANSPORT_POLLS] = {{DEVICE_FD, POLLIN, 0},
                                                    {background_fd(), POLLIN, 0}};
        if (!server_send(polls + 2))
            wake_by(seconds_now());
        double seconds = next_wake ? next_wake - seconds_now() : IDLE_SECONDS;
        int milliseconds = is_rested && !next_wake ? -1 : seconds <= 0 ? 0 : seconds * 1000 + 1;
        is_rested = poll(polls, 2 + TRANSPORT_POLLS, milliseconds) == 0 && !next_wake;
        if (!server_receive(polls + 2) && !end)
            end = seconds_now() + LOST_SECONDS;
        if (polls[0].revents)
            kernel_receive();
        if (polls[1].revents)
            background_collect();
        if (is_rested)
            server_rest();
    }
    _exit(1);
}

int main(int argc, char **argv) {
    if (fcntl(DEVICE_FD, F_SETFL, O_NONBLOCK) < 0)
        errx(2, "only a view starts this program");
    transport_begin(RINGS_FD);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files); /* It holds all the software that the job has open here. */
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    settings.uid = getuid();
    settings.gid = getgid();
    coherence_begin();
    nodes_begin();
    read_arguments(argv + 1, argc - 1);
    cache_begin();
    serve();
}
