"""The view: the master's files at their own paths on a node. docs/reference/view.md describes it.

This package decides, and three C programs obey. Each host reads its own mount table, and the master
sends its table to the nodes (`host_mounts`). From the two, a node plans which trees are its own and
which must come from the master (`plan`). If any must, a job's first program there starts a
view_mounter, which holds a mount namespace with that plan until the job ends (`views`). The mounter
starts viewfs on the node, and through a ghost view_server on the master (`programs`). A node that
cannot do this says why (`fitness`), and gets only the programs whose files it sees anyway.

Nothing here touches a file's bytes, so a view outlives a restart of its agent.
"""
