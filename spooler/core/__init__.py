"""The spooler's state machine: an event goes in, effects come out, and nothing does I/O."""
