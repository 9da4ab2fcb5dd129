/* Stands in for the warden, and for a ghost whose node is this machine with MOVED=yes set. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "handover.h"
#include "trace.h"

int main(int argc, char **argv) {
    struct handover handover;
    if (!hook_environment_program(environ)) {
        if (argc > 1) handover_exec(argv[1], argv + 1, environ);
    } else if (handover_receive(&handover, environ) && getenv("REFUSE")) {
        handover_stay(&handover, argv, getenv("REFUSE"));
    } else {
        trace_moved(handover.hook.trace, "node1", 0);
        setenv("MOVED", "yes", 1);
        execv(handover.path, argv);
    }
    perror("stand-in");
    return errno == ENOENT ? 127 : 126;
}
