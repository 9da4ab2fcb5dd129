/* The keeper's part in letting its program's children move on: their rules, and their trace. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "hook_environment.h"

/* Takes the content of MESSAGE_RULES. Returns the program's hook, or NULL if it gets no hook. */
struct hook_environment *children_prepare(const char *rules, size_t length);

/* Sends the ghost what the children have added to their trace: once a second, or `at_once`. */
void children_report(bool at_once);

void children_forget(void);

/* The kernel does not tell a ghost whether such a signal was for its whole group. If that makes a
   difference, this tells the user. */
void children_explain_signal(int signal);

/* See own_files.h. */
void children_report_own_files(void);
