/* Whether this node sees at a path what the ghost saw there. */
#pragma once

#include "channel.h"
#include "identity.h"

/* Checks a witness, and enters it if it is the directory. Refuses the launch if that fails. */
void sight_check(const struct message *message);

/* Whether the file here, at `path` and with stat `status`, is the very one that `theirs` is. */
bool sight_same(const char *path, const struct stat *status, const struct identity *theirs);
