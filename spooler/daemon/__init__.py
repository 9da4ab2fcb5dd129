"""The spooler's process: sockets, the event loop, and carrying out what the core decides.

All of it runs on one thread. Nothing that follows from a change leaves the process, neither an
answer nor an order to an agent, until that change is on disk. So it may die at any point.

Read engine.py (events, commits and acts), then service.py and spooler.py, which build the parts
around it. A command passes clients.py, conversation.py and live_call.py; an agent's message,
node_port.py. faults.py says what follows a bug in the core. pilots.py tends the sources of pilots.
"""
