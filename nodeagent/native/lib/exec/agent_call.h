/* What a hooked process asks of its host's agent, about processes on other hosts. These wait for the
 * answer, leave errno alone, and are safe in a signal handler. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "hook_environment.h"

/* A ghost cannot catch KILL, so it is dead before its program is. Returns when the programs of the
 * attempt's killed ghosts on this host have ended too (nodeagent/moving/killing.py). */
void agent_await_killed(const struct hook_environment *hook);

/* kill() for a process or a group that this host lacks (nodeagent/moving/pids.py). Returns whether
 * another of the attempt's hosts had it. */
bool agent_signal(const struct hook_environment *hook, pid_t target, int signal);

/* Whether the job has a process with this pid on so many hosts besides this one. */
bool agent_finds_pid(const struct hook_environment *hook, pid_t pid, int hosts);
