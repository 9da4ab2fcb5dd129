/* On a node that has no view, what a program writes on the node's own disks stays there. */
#pragma once

#include "hook_environment.h"

/* Tells the user of the first such file that is left, from the hook's list (hook/unshared_files.c). */
void own_files_report(const struct hook_environment *hook);
