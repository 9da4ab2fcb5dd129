/* Finds what a descendant of a moved program needs from its parent's node. */
#pragma once

/* The table's reason, if its own arguments or variables have one of the table's words. It is quick. */
const char *local_dependency_in_command(void);

/* Notes an obstacle (control.h) in what it and its ancestors have open, or in the variables that
   they have set. `on_variable` gets the value of each of those. */
void local_dependencies_find(void (*on_variable)(const char *value));
