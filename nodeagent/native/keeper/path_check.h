/* Whether this node sees at a path what the ghost saw there. */
#pragma once

#include "channel.h"
#include "identity.h"

/* Checks one path, and enters it if it is the directory. Refuses the launch if that fails. */
void path_check(const struct message *message);

/* Whether the ghost has yet to tell of a file that the node has its own copy of; and its answer. */
bool path_checks_awaited(void);
void path_check_digest(const struct message *answer);

/* Whether the file here, at `path` and with stat `status`, is the very one that `theirs` is. */
bool path_is_same_file(const char *path, const struct stat *status, const struct identity *theirs);
