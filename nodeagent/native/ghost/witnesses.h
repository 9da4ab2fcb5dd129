/* Finds the paths that a program is likely to use, so that the keeper can check that it sees them.
 */
#pragma once

/* Queues a witness for each. Returns why the program cannot move, or NULL. */
const char *witnesses_send(void);

/* Call when the program has ended, so that the script sees what it did on shared storage. */
void witnesses_revalidate(void);
