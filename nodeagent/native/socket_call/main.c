/* Makes one call on a socket, under the hook, for a program that the hook cannot enter.

       socket_call connect ADDRESS, socket_call bind ADDRESS, socket_call listen BACKLOG,
       socket_call flock OPERATION

   The socket or the file is stdin, and the exit status is 0 or the errno. keeper/socket_calls.c starts it. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "network.h"

int main(int argc, char **argv) {
    struct address address;
    if (argc != 3)
        return SOCKET_CALL_NOT_MADE;
    if (!strcmp(argv[1], "listen"))
        return listen(STDIN_FILENO, atoi(argv[2])) < 0 ? errno : 0;
    if (!strcmp(argv[1], "flock"))
        return flock(STDIN_FILENO, atoi(argv[2])) < 0 ? errno : 0;
    if (!address_from_hex(&address, argv[2]))
        return SOCKET_CALL_NOT_MADE;
    if (!strcmp(argv[1], "bind"))
        return bind(STDIN_FILENO, &address.any, address.length) < 0 ? errno : 0;
    return connect(STDIN_FILENO, &address.any, address.length) < 0 ? errno : 0;
}
