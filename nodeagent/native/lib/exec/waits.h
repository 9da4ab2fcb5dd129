/* How `timeout` and `sleep` learn that programs have waited for a slot, so that they can allow for it.
 *
 * The attempt's folder has a file waits-PID for each ancestor of a ghost that has had to wait. While
 * it waits, the ghost has a read lock there on the byte of the millisecond at which it asked. Then it
 * appends a `struct wait`. So a killed ghost holds nobody up. All this is safe in a signal handler. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

struct wait {
    double begin, end; /* On CLOCK_MONOTONIC. */
};

/* For the ghost. The first returns a descriptor for the second, or -1. */
int waits_begin(const char *folder, pid_t ancestor, double begin);
void waits_end(int fd, struct wait wait);

/* Gives a descriptor for the rest, or -1 if no program below that process has waited. */
int waits_open(const char *folder, pid_t pid);

/* Whether any program is waiting now. */
bool waits_are_pending(int fd);

/* Returns when no program that asked before `time` is waiting. */
void waits_await(int fd, double time);

/* Of the waits that have ended, what lies after `since`: for how long any went on, and the longest
 * of those that began before `until`. */
double waits_covered(int fd, double since);
double waits_longest(int fd, double since, double until);
