/* Answers the calls of the program and its descendants (lib/exec/keeper_call.h). */
#pragma once

#include "channel.h"
#include "hook_environment.h"

void calls_prepare(const struct hook_environment *hook);

/* For each KEEPER_CALL_SIGNAL, with its value. */
void calls_on_signal(int number);

/* For the ghost's MESSAGE_CALL or MESSAGE_FLUSHED. */
void calls_on_answer(const struct message *message);

/* Once in each turn of the event loop. */
void calls_serve(void);
