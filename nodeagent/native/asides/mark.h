/* Tells a file from one that has replaced it. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

/* The file is given as for statx(), and links are not followed. */
uint32_t mark_of(int directory, const char *path, const struct stat *status);
