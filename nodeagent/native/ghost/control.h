/* The ghost's control connection to its agent. nodeagent/moving/messages.py has what they say.

   The agent may answer at any time that the program stays, runs here, has failed or is lost. The
   ghost obeys at once, so none of these calls need return. */
#pragma once

#include <stdbool.h>

#include "channel.h"
#include "messages.h"

/* Asks for a node. Returns with program.node set, and the channel attached. */
void control_ask(void);

/* Obeys what has come, dials again if the agent has gone, and asks waiting.h for more. */
void control_pump(void);

bool control_is_agent(int pid);

/* Sends a message that has no fields. */
void control_tell(const char *type);

/* Tells the agent that the program has ended, if its slot is its own. */
void control_tell_exit(const struct ending *ending);

/* Says that nothing runs any more, and hangs up. */
void control_finish(void);

/* Hangs up, and calls again under a new name after so many seconds. */
void control_begin_again(double pause);

/* Something ties the program to this host. `kind` is a value of Obstacle, and the first counts. */
void obstacle_note(const char *kind, const char *subject);
void obstacle_from_node(const struct message *refusal);
bool obstacle_found(void);

/* Reports the obstacle. Returns if another node is to be tried, with a fresh channel attached. */
void control_refuse(void);
