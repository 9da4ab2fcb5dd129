"""SIMULATION_SEEDS=17 replays one seed and prints its story; SIMULATION_SEEDS=1-5000 runs many."""

import os

import pytest

from tests.simulation.world import World

FIRST, _, LAST = os.environ.get("SIMULATION_SEEDS", "1-40").partition("-")


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_invariants_hold_through_faults(seed):
    try:
        World(seed, verbose=not LAST).run()
    except Exception as error:
        error.add_note(f"replay it with: SIMULATION_SEEDS={seed} pytest tests/simulation")
        raise


def test_a_seed_always_gives_the_same_run():
    first, second = World(7), World(7)
    first.run()
    second.run()
    assert first.spooler.records == second.spooler.records != []
