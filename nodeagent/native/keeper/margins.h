/* The part of a replica that lies before the program's own output.

   It is not copied, since it may be a long log. Only its margins are: the start of the file, where
   a header is, and the bytes just before the output. Between them is a hole, in which a written
   zero cannot be told from an unwritten one. */
#pragma once

#include <stdbool.h>

#include "stream.h"

/* Writes the margins into the replica `fd`. Returns false, with errno set, if it cannot. */
bool margins_fill(const struct stream *stream, int fd);

/* Sends what the program has changed in them below `length`, or a failure if it wrote between. */
void margins_send_changes(struct stream *stream, int fd, off_t length);
