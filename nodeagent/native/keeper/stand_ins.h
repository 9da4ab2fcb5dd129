/* Marks the program's stand-ins (lib/exec/stand_in.h), and knows how much of what has gone into them
   the ghost has written. */
#pragma once

#include "stream.h"

/* For a stream that has just been opened. */
void stand_ins_mark(struct stream *stream);

/* Before a pipe is read. */
void stand_ins_mark_busy(struct stream *stream);

/* Takes that mark off the pipes of which all is written. */
void stand_ins_unmark(void);

struct stream *stand_ins_find(uint64_t inode);

/* Sends all that the program has written by now. A long replica takes more turns of the loop. */
void stand_ins_catch_up(void);
bool stand_ins_have_caught_up(void);

/* Pumps the files. One who reads a program's word in a pipe may go on to read its log. */
void stand_ins_follow_pipes(void);

/* The ghost is asked to write all that has been sent; it has answered the last such question. */
void stand_ins_note_asked(void);
void stand_ins_note_written(void);

enum unwritten { UNWRITTEN_NOTHING, UNWRITTEN_PIPE, UNWRITTEN_FILE };
enum unwritten stand_ins_unwritten(void);
