/* Tells the ghost when the program stops and goes on, so that it does the same (ghost/stops.h). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The program has stopped, and neither the ghost nor the agent has asked for that. */
void stops_note_stop(int signal, int64_t continues);

/* It has been continued, or has ended. */
void stops_note_going(void);

/* Takes the ghost's answer to MESSAGE_CONTINUED. */
void stops_on_answer(int64_t number);

/* The agent has seen the ghost stopped. Returns whether that only mirrors the program. */
bool stops_explain_ghost(void);
