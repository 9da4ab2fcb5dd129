/* A process cannot change its own pid namespace, so the one that the agent started stays outside as
   a proxy: it passes every signal on, and ends with its child.

   A keeper's proxy is already confined, in its view and its owner's. So when a short program has
   ended, it can start the next keeper for the price of a fork (nodeagent/migration/spare_keepers.py).
   For that alone, an order may ask for a proxy where there is no namespace. */
#pragma once

#include <stdbool.h>

/* Forks, and returns only in the child. If it `repeats`, that happens again after each child that
   ends by proxy_pass_on(), and they share the listener. */
void proxy_leave(bool repeats);

/* Whether this process has a proxy that repeats. */
bool proxy_repeats(void);

/* Exits. The record goes to the next child, with the usage so far. */
_Noreturn void proxy_pass_on(void);
