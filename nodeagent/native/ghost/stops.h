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

/* Call before each wait. While the program is stopped, stops the ghost until it is continued or its
   keeper has something to say. */
void stops_follow(void);

/* A new keeper is about to be told of so many CONTs. */
void stops_begin_again(int continues);
