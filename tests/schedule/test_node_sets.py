"""Sets of nodes as bits give the same answers as plain lists."""

import random

from spooler.schedule.node_sets import NodesByAmount, members, set_of


def test_nodes_by_amount_agrees_with_plain_lists():
    chance, nodes, amounts = random.Random(1), NodesByAmount(), [0] * 70
    for _ in range(500):
        index, level = chance.randrange(70), chance.randint(1, 9)
        amounts[index] = chance.randrange(9)
        nodes.set(index, amounts[index])
        reaching = [n for n, amount in enumerate(amounts) if amount >= level]
        assert list(members(nodes.at_least(level))) == reaching
        for sign in 1, -1:
            ordered = sorted(reaching, key=lambda n: sign * amounts[n])
            assert list(nodes.ordered(set_of(reaching), sign < 0)) == ordered
