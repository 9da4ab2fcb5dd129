/* Tells whether a child of a moved program needs its parent's node. Each returns why, or NULL. */
#pragma once

/* From its own arguments and variables. It is quick. */
const char *ties_in_plain_sight(void);

/* From what it and its ancestors have open, and the variables that they have set. `on_variable` gets the
   value of each of those. */
const char *ties_through_ancestors(void (*on_variable)(const char *value));
