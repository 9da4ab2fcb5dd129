"""The connections between agents. It carries bytes and control messages, and reads neither.

Each node keeps one TLS link to the master's agent, the hub. A link carries frames: control
messages for the agent at its far end, and the packets of any number of data connections. A data
connection joins a ghost's socket on one host to a keeper's on another, always by way of the hub.
Once it is busy its packets take a direct connection instead, which passes no agent.

Invariants:
- A link names its node by a ticket from the spooler, never by what a message says.
- Frames keep their order, and are lost only with their link. All its data connections then close.
- Nothing is kept for a later link: the ghost and the keeper repeat what was not acknowledged.

Read link.py and router.py, then local_end.py. hub.py and uplink.py are a link's two sides, and
listening.py, dialling.py and certificate.py make the connection beneath it. direct.py makes the
direct connections.
"""
