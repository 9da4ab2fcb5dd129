"""The scheduler: it decides which waiting task starts next, and on which nodes.

It does no I/O and reads no clock. The core tells it of each change, and calls `decide` at every
Tick. Only fair share's usage is stored; all the rest is rebuilt when the spooler restarts.

The model
---------
- The *ledger* has a *booking* for each running attempt, and so knows what is free on each node.
  It also keeps a *tally* of each thing that is counted over the whole site: licences, a parallel
  environment's slots, and the slots of each user and group.
  A *host limit* is a tally that binds only some nodes: a node's own consumable, or a quota that
  names hosts. It cuts down what each node offers.
- The *backlog* has the jobs that wait for nothing but resources. Jobs of one owner that ask for the
  same form a *shape*. Only the first job of a shape is ever tried, so a pass costs as much for a
  million waiting tasks as for one.
- A *match* says where a request could run if the cluster were idle. It has a *route* for each
  queue and parallel environment that would take it, with the nodes that suit.
- A *reservation* keeps nodes for a wide job that smaller ones would starve. Others may *backfill*
  those nodes if that should not delay it.
- An *elastic* attempt has a booking for each of its programs, and its waiting programs are shapes
  in the backlog. It keeps a slot from one program to the next, until that is *recalled*.
- A *preemption* keeps what its victims will free for the job that evicted them.

Sets of nodes are the bits of an integer, so one `&` filters the whole cluster.

The algorithm
-------------
A pass runs when something has changed, and every ten seconds, since time alone can matter.

1. Work that needs no node starts. Unless it only waits for other jobs, quotas count it as a slot.
2. Jobs whose victims have gone start.
3. Reservations that are out of date are planned again.
4. The shapes take turns: by the nodes' own ranking of them, then by fair share, then by each user's
   order. If the first job of a shape fits in what is free and not kept for another, one task of it
   starts, and the shape goes back in line.
5. If it does not fit, it evicts where the policy allows. Otherwise it is passed over, and asks for
   a reservation as soon as a job behind it is about to start.

The pass ends when no shape is left, or when no slot is free and nothing can be evicted.

The invariants
--------------
- A task gets all that it asks for at once, in one queue, or nothing.
- No slot, byte of memory, GPU or licence is granted twice. The one exception: a parent that lent
  its slots while it waited takes them back at once, even if they are in use.
- Nobody is evicted unless the whole of the waiting task can then start.
- A job that can never run holds nothing, and so delays no other.
- No reservation holds back a job that a running job is waiting for.
- Only the core changes the scheduler. A query, such as `explain`, may fill the caches of matches,
  but changes no clock, count, account or reservation.

The files, in the order in which to read them
---------------------------------------------
    scheduler        what the core calls, and the queries
    inputs           all that a pass reads, of which the main parts are
      ledger, backlog, fair_share
    scheduling_pass  the algorithm above, which uses
      order            whose turn it is
      matching         which queues and nodes suit a request, by access, queues, ads and limits
                       queue_choices, hosts, requests, quotas and host_limits add the admin's rules
      fitting          which of those have enough free, and layout, which spreads the slots
      reservation      which nodes are kept for whom, and who may backfill
      preemption       whom to evict
      forecast         where a request would fit first as attempts end; both of those use it
    programs, recall what an elastic job's program asks for, and which slots the job must return
    explain          why a job waits, and remedies, which finds what to change in its request
    pilot_demand     how many pilots the backlog needs
    node_sets, node_index    the data structures that make matching cheap
"""
