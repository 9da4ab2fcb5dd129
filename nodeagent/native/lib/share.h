/* Tells a program, through its environment, what its node's share of the grant is. */
#pragma once

/* Returns a copy of the array with NAME=VALUE in it. The user's own value of a variable wins,
   unless the variable hands out devices. */
char **share_apply(char **environment, const char *entry);
