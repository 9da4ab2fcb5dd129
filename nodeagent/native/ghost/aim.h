/* Finds out whether a signal was sent to the ghost alone or to its process group. */
#pragma once

#include <sys/signalfd.h>

#include "conversation.h"

/* The message that passes this signal on. */
enum message_type aim_of(const struct signalfd_siginfo *info);
