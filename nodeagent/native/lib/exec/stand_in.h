/* Marks a replica or a pipe that stands for a file on another host, where no lock on it would hold. */
#pragma once
#include <sys/stat.h>

enum { STAND_IN_MODE = S_ISVTX | S_IRUSR | S_IWUSR };
