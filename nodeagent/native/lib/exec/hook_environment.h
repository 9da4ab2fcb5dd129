/* The environment entries that carry the hook from one program to the next. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum { HOOK_PATH_MAX = 640, HOOK_PID_DIGITS = 9 };

/* A descendant that signals its own process group queues this for its keeper. The value has the
 * signal in its low bits, and the group above them. */
enum { HOOK_GROUP_SIGNAL = 60, HOOK_SIGNAL_BITS = 7 };

/* What the program that receives the entries knows about itself. */
enum judged {
    JUDGED_NOT = '0',     /* It was started by a program that the hook cannot enter. */
    JUDGED = '1',
    JUDGED_THROUGH = '2', /* It is the `env` of a script's #! line: its exec is judged too. */
    /* Only a warden and a ghost get this. The job's script moves, even if a rule would keep it. */
    JUDGED_SCRIPT = '3',
    /* Only a ghost gets this, and at once makes the exec that posix_spawn gives the hook no part in. */
    JUDGED_TO_STAY = '4',
};

/* BPSPOOL_HOOK=JUDGED:MOVES:SLOTS:ATTEMPT:TABLE:HOOK:AGENT, as process/rule_table.py writes it.
 * MOVES is 0 or 1, and then two digits for `lowered`.
 * Below a moved program (descendants.h), MOVES is 2:LENDER:KEEPER, with a 3 if nothing moves on. */
struct hook_environment {
    enum judged judged;
    bool moves;
    bool is_descendant;
    int lender; /* For a descendant: the pid of the nearest heavy program, itself or an ancestor. */
    int lowered; /* So much of its niceness comes from bpspool, and not from its user. */
    int keeper; /* For a descendant: its pid, or 0 if the heavy program runs in place. */
    int slots;  /* The job's; for a descendant, the cores that it is told of, or 0 for the truth. */
    char attempt[64];
    char agent[HOOK_PATH_MAX];
    char library[HOOK_PATH_MAX];
    char table[HOOK_PATH_MAX];
    char trace[HOOK_PATH_MAX];
    char scoreboard[HOOK_PATH_MAX];
    char folder[HOOK_PATH_MAX];     /* The descendants'. */
    char fields[2 * HOOK_PATH_MAX]; /* All that follows JUDGED. */
};

/* Starts the value of a variable that the hook gave to one program, and its children must lack. */
#define HOOK_LENT "bpspool-hook\n"

/* Reads the last BPSPOOL_HOOK of the environment. False if there is none, or it is damaged. */
bool hook_environment_read(struct hook_environment *hook, char *const *environment);

void hook_environment_set_lowered(struct hook_environment *hook, int lowered);

/* The same for the entry that the agent has written, in place. */
void hook_environment_note_lowered(char *const *environment, int lowered);

void hook_environment_set_lender(struct hook_environment *hook, int pid);

/* For a descendant. */
void hook_environment_set_cores(struct hook_environment *hook, int cores);

/* The program that a ghost stands for, or NULL. */
const char *hook_environment_program(char *const *environment);

/* Bytes of `text` that suffice for one hook_environment_remove and one of the two additions. */
size_t hook_environment_space(char *const *environment);

/* These edit the array in place, and put new strings at *text, which they advance. The additions
 * need room for HOOK_ENTRIES more entries. */
enum { HOOK_ENTRIES = 3 };
void hook_environment_remove(const struct hook_environment *hook, char **environment, char **text);
void hook_environment_add_hook(const struct hook_environment *hook, enum judged, char **environment, char **text);
void hook_environment_add_program(const struct hook_environment *hook, enum judged, const char *path,
                                  char **environment, char **text);

/* getenv for any environment. */
const char *environment_value(char *const *environment, const char *name);
size_t vector_length(char *const *vector);
