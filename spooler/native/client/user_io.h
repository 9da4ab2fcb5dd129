/* What the client does with its user's rights when the spooler asks. Each gives minus an errno
 * for a failure. */
#pragma once
#include "frames.h"

/* An empty request means standard input, which is read once and kept for a repeated call. */
int user_read(const struct bytes *request, struct bytes *content);
int user_write(const struct bytes *request, int flags);
int user_mode(const char *path);
int user_read_part(const struct bytes *request, struct bytes *content);
int user_glob(const char *pattern, struct bytes *paths);

/* Gives the wait status. The same request in a repeated call gets the status again. */
int user_run(const struct bytes *request, bool repeated, bool once);
int user_capture(const struct bytes *request, struct bytes *output);
_Noreturn void user_become(const struct bytes *request);
