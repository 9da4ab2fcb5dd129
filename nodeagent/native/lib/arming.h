/* The environment entries that carry the hook from one program to the next. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum { ARMING_PATH_MAX = 640, ARMING_ELDER_DIGITS = 9 };

/* What the program that receives the entries knows about itself. */
enum judged {
    JUDGED_NOT = '0',     /* It was started by a program that the hook cannot enter. */
    JUDGED = '1',
    JUDGED_THROUGH = '2', /* It is the `env` of a script's #! line: its exec is judged too. */
};

/* BPSPOOL_HOOK=JUDGED:MOVES:SLOTS:ATTEMPT:TABLE:HOOK:AGENT, as migrate/rules.py writes it.
 * In a brood (brood.h), MOVES is 2:ELDER:KEEPER. */
struct arming {
    enum judged judged;
    bool moves;
    bool in_brood;
    int elder; /* In a brood: the pid of the nearest heavy program, this one or an ancestor. */
    int slots;
    char attempt[64];
    char agent[ARMING_PATH_MAX];
    char hook[ARMING_PATH_MAX];
    char table[ARMING_PATH_MAX];
    char trace[ARMING_PATH_MAX];
    char brood[ARMING_PATH_MAX];      /* The folder of migrate/broods.py. */
    char fields[2 * ARMING_PATH_MAX]; /* All that follows JUDGED. */
};

/* Starts the value of a variable that the hook gave to one program, and its children must lack. */
#define ARMING_LENT "bpspool-hook\n"

/* Reads the last BPSPOOL_HOOK of the environment. False if there is none, or it is damaged. */
bool arming_read(struct arming *arming, char *const *environment);

void arming_set_elder(struct arming *arming, int pid);

/* The program that a ghost stands for, or NULL. */
const char *arming_program(char *const *environment);

/* Bytes of `text` that suffice for one arming_remove and one of the two additions. */
size_t arming_space(char *const *environment);

/* These edit the array in place, and put new strings at *text, which they advance. The additions
 * need room for ARMING_ENTRIES more entries. */
enum { ARMING_ENTRIES = 3 };
void arming_remove(const struct arming *arming, char **environment, char **text);
void arming_add_hook(const struct arming *arming, enum judged, char **environment, char **text);
void arming_add_program(const struct arming *arming, const char *path, char **environment,
                        char **text);

/* getenv for any environment. */
const char *environment_value(char *const *environment, const char *name);
size_t vector_length(char *const *vector);
