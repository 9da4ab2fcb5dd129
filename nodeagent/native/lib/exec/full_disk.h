/* Tells whether a disk is full. A program that meets one often has nowhere left to say so. */
#pragma once
#include <stdbool.h>

/* Whether the disk of this file or folder has next to no room, or no inode, for an ordinary user. */
bool disk_is_full(const char *path);
