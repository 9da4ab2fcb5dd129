/* Reads a pipe without cutting any write that POSIX keeps whole.

   Linux stores a write of up to a page within one page of the pipe, and splice() into a pipe that
   has room for one page moves just that page. So what is read page by page, and written page by
   page into another pipe, arrives as whole as it was. Full pages may go several at a time. */
#pragma once

#include <stddef.h>

/* Reads about `most` bytes, or all there are, and returns how many. Each call of `take` gets at most
   a page, or several full ones, in channel_room(). Nobody else may read the pipe meanwhile. */
typedef void page_taker(void *context, const char *bytes, size_t length);
size_t pipe_pages_read(int fd, size_t most, page_taker *take, void *context);

/* The bytes that wait in a pipe or a socket. */
int unread(int fd);
