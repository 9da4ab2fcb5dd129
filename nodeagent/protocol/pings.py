"""How often the two ends of a link between agents ping each other, and when they give it up."""

SILENT_PINGS = 5


def ping_interval(lease: float) -> float:
    return min(lease / 10, 1)
