/* Gets the ghost a circuit to its keeper from the local agent, the first time and after a break. */
#pragma once

#include <stddef.h>

/* Returns with the channel attached and errand.node set. If that takes longer than the agents
   allow, the ghost fails. If the chosen node is this host, the program replaces the ghost. */
void circuit_open(void);

/* Takes note of why an agent is about to break the circuit. */
void circuit_on_notice(const char *packet, size_t length);
