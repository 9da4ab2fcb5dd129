"""The state of a task that has not ended. `core/task_states.py` works it out."""

from enum import Flag, auto


class TaskState(Flag):
    """A task is WAITING or RUNNING, and several of the other flags may hold beside that.

    They combine because listings show them together, as in Grid Engine's `Ehqw`.
    """

    WAITING = auto()  # With no other flag, it needs nothing but a grant.
    DEFERRED = auto()  # Its start time has not come.
    BLOCKED = auto()  # By a dependency.
    STUCK = auto()  # It is BLOCKED by one that can never be met.
    ERROR = auto()  # It waits for a person to repair it.

    HELD = auto()  # A task that runs may have a hold too, which then keeps it from running again.

    RUNNING = auto()  # It has an attempt, at any of its steps.
    SUSPENDED = auto()
    STOPPING = auto()  # A hold is ending its attempt.
    CANCELLED = auto()  # Its attempt is being ended, and will be its last.
