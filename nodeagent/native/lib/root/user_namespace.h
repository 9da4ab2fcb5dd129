/* What lets an agent without root make its other namespaces. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Enters a new user namespace and mount namespace, in which the caller has these ids. */
bool user_namespace_enter(uid_t uid, gid_t gid);

/* Writes a setting of /proc or /sys. */
bool write_setting(const char *path, const char *text);
