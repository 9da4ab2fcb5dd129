"""An MPI launcher in an elastic job waits for a slot for each rank, and is then told their nodes.

The launcher stays where it is. The daemons that it starts on those nodes run in its slots.
"""

from collections.abc import Sequence
from itertools import groupby

from nodeagent.moving import heuristics

EVERY_SLOT = 10**6


def ranks_of(arguments: Sequence[bytes]) -> int:
    """0 if the launcher starts nothing, or its user has chosen the hosts."""
    contexts = [list(words) for colon, words in groupby(arguments, b":".__eq__) if not colon]
    options = [_options(words) for words in contexts]
    if any(name in heuristics.MPI_WITHOUT_SLOTS for each in options for name in each):
        return 0
    counts = (
        [each[name] for name in heuristics.MPI_RANK_OPTIONS if name in each] for each in options
    )
    return sum(int(each[0]) if each and each[0].isdigit() else EVERY_SLOT for each in counts)


def _options(words: list[bytes]) -> dict[str, bytes]:
    """Each option with the word after it, as far as a word that no option could take."""
    found: dict[str, bytes] = {}
    values = 0  # That the last option may still take.
    for word, following in zip(words, [*words[1:], b""], strict=True):
        if word.startswith(b"-"):
            name, equals, value = word.lstrip(b"-").partition(b"=")
            option = name.decode(errors="replace")
            found.setdefault(option, value if equals else following)
            values = 0 if equals else 2 if option in heuristics.MPI_TWO_VALUES else 1
        elif (values := values - 1) < 0:
            break
    return found
