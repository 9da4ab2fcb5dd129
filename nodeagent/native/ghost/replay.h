/* Lets a program's streams serve a second run: its input is given again, and its output shows once.
   These do nothing unless replay_begin() has been called. retry.h decides when there is such a run.

   input, a pipe       what was consumed is kept in a nameless file, and is sent first
   input, a file       the offset goes back
   a file of its own   is cut back
   stderr, a terminal  the lines that repeat are dropped, and the rest follows
   other output        as many bytes as were passed on are dropped, and must have the same digest */
#pragma once

#include <stdbool.h>

#include "stream.h"

/* Call when the streams have been found, and before they are described. */
void replay_begin(void);

/* Returns whether the message has been dealt with. If not, it goes to the stream's class. */
bool replay_takes(struct stream *stream, const struct message *message,
                  const struct stream_class *class);

/* Returns whether this was all that is to be done. If not, the stream's class is pumped. */
bool replay_pumps(struct stream *stream, const struct stream_class *class);

/* These bytes of a pipe have been consumed. */
void replay_keep_input(const struct stream *stream, const char *bytes, size_t length);

/* The run is over. Until replay_rewind(), no input is offered and no stream is closed. */
void replay_hold(void);

/* Why no new run is possible, or "". After a `repair` by the owner, its output may well differ. */
const char *replay_obstacle(bool repair);

void replay_rewind(bool repair);

/* Whether a run that did not pass through the streams would miss input or repeat output. */
bool replay_is_owed(void);

/* Call when a run has succeeded. Does not return if it wrote less than an earlier one. */
void replay_check_end(void);
