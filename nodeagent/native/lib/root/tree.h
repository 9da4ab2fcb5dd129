/* The processes below a warden or a keeper, which is their subreaper. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

/* The agent's requests arrive as signals. nodeagent/process/record.py has the same numbers. */
enum { TREE_KILL = 64, TREE_STOP = 63, TREE_CONTINUE = 62 };

/* Makes this process the parent of every orphan below it, and opens the lease. */
void tree_adopt_orphans(void);

/* Carries a request out, or returns false if `signal` is none. TREE_KILL sends the first round of
   signals and reaps nothing: follow it with tree_kill(), once the status that matters is reaped. */
bool tree_obey(int signal);

/* Signals every descendant, or only those in process group `group` if that is not 0. */
void tree_signal(int signal, pid_t group);

/* Stores the pids of up to `room` descendants, parents first, and returns how many. */
size_t tree_list(pid_t *found, size_t room);

/* Reaps the children that have ended, without waiting. If `watched` is among them, stores its wait
   status in `*status`. Returns whether any child is left. Plain wait4() serves as well: usage is
   counted by the kernel. */
bool tree_reap(pid_t watched, int *status);

/* Kills and reaps until no descendant is left, however fast they fork. Returns false if some
   outlast two seconds (another user's, or stuck in the kernel); the agent then takes over. */
bool tree_kill(pid_t watched, int *status);

/* The last call before exit: kills what is left, and records that and the usage of all that was
   reaped. After an exit without it the agent looks for orphans, which is slow. A keeper whose
   program left daemons behind lives on until tree_reap() returns false or TREE_KILL comes. */
void tree_finish(void);

/* Seconds until the node's lease ends, or a huge number if none applies. Ask again then: it will
   usually have been renewed. If it was not, kill the tree, since the agent may be gone.

   With "pauses" in the order, an ended lease instead stops the tree, and this call blocks. It
   continues the tree when the lease is renewed, or kills it when TREE_KILL comes. */
double tree_lease_left(void);

/* Monotonic seconds, without those for which the tree was paused. Time limits count these. */
double tree_clock(void);
