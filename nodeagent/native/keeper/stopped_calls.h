/* Finds out whether a call at which a program was stopped (socket_calls.h) concerns other hosts. */
#pragma once

#include "address.h"
#include "hook_environment.h"
#include "socket_filter.h"

/* How `socket_call` is to be run for it. */
struct helper_command {
    char *verb, argument[ADDRESS_HEX_SIZE];
    int input, errors; /* Copies of the program's descriptors, or -1. */
    int port;          /* Of a datagram. */
};

enum { LEFT_TO_KERNEL = -1, NEEDS_HELPER = -2 };

/* Gives one of those, or an errno. After NEEDS_HELPER, the caller closes the command's descriptors. */
int stopped_call_judge(const struct hook_environment *, const struct stopped_call *, struct helper_command *);

/* Gives the call's result, from its helper's wait status. */
int stopped_call_finish(const struct stopped_call *call, const struct helper_command *, int status);
