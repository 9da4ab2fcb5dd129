/* A program that has stopped on its node, whether by itself or by someone there, shows as a stopped
   ghost. Either end may be the one that is continued. keeper/stops.h is the other side. */
#pragma once

#include <stdbool.h>
#include <sys/signalfd.h>

#include "channel.h"

/* Takes MESSAGE_STOPPED or MESSAGE_CONTINUED. */
void stops_on_message(const struct message *message);

/* Takes a CONT. Returns whether a process has sent it, so that it is to be passed on. */
bool stops_on_continue(const struct signalfd_siginfo *info);

/* Takes TSTP, TTIN or TTOU. Returns whether the program can be told now, since it may handle it.
   If not, this stops the ghost, and its agent sees to the rest. */
bool stops_on_request(int signal);

/* While this is on, using the terminal from the background stops the ghost, as it would anyone. */
void stops_by_terminal(bool is_on);

/* Call before each wait. While the program is stopped, stops the ghost until it is continued or its
   keeper has something to say. `forward` gets the signals that have come meanwhile. */
void stops_follow(void (*forward)(const struct signalfd_siginfo *));

/* A new keeper is about to be told of so many CONTs. */
void stops_begin_again(int continues);
