/* Finds where a program's shared libraries come from. */
#pragma once

#include <stdbool.h>

/* Calls `found` for the loader and for each library that the ELF file at `path`, open as `fd`,
   names itself, and for each directory that it has searched. `installed`: the loader's cache lists
   it. */
void libraries_find(int fd, const char *path, void (*found)(const char *path, bool installed));
