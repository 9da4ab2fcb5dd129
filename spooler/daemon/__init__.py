"""Sockets, the event loop, and carrying out what the core decides."""
