/* Where software lives, and how to tell one version of a file from another. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

bool software_in_system_tree(const char *path);

/* Never 0. It takes in the time of the last change, which no user can set. */
uint64_t software_version(const struct stat *status);

/* These guard against accidents, not against forgery. The second gives 0 if a read fails. */
uint64_t software_digest(uint64_t seed, const void *bytes, size_t length);
uint64_t software_digest_file(int fd);
