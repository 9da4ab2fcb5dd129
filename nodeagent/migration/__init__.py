"""Connects the handlers of nodeagent/moving/ to this host's sockets, files and processes.

Nothing here decides. Each file turns what it sees into events, and carries effects out.

    dispatcher.py      feeds the handlers, here and in the simulator
    driver.py          the one object that the agent knows; it carries their effects out
    ghosts.py          the ghosts' control connections
    callers.py         hooked processes that wait for an answer
    keepers.py         the keepers' sockets, and their start; spare_keepers.py spares most starts
    meter.py           what elastic jobs' programs use; peak_file.py keeps their peaks of memory
    attempt_files.py   the files that an attempt's hooks and ghosts share
    network_files.py   those by which they find the job's other hosts
"""
