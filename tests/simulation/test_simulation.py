"""SIMULATION_SEEDS=17 replays one seed and prints its story; SIMULATION_SEEDS=1-5000 runs many."""

import os
from functools import cache

import pytest

from tests.simulation.program_invariants import TRANSITIONS
from tests.simulation.world import World

SEEDS = 40
FIRST, _, LAST = os.environ.get("SIMULATION_SEEDS", f"1-{SEEDS}").partition("-")
SITUATIONS = {
    *(f"a {kind} {way}" for kind in ("program", "child") for way in ("moves", "stays")),
    *("a program runs in place", "a child runs in place", "a named program moves", "a second try"),
    *("a script leaves work running", "a ghost gives up on its agent"),
    "a lost program fails its job",
    *(f"a retry after {cause}" for cause in ("a loss", "a kill", "its owner's word")),
    *("a program has a grant", "a program borrows", "a peak of memory is learned"),
}


@cache
def reached_by(seed):
    world = World(seed, verbose=not LAST and seed == int(FIRST))
    world.run()
    return world.reached


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_invariants_hold_through_faults(seed):
    try:
        reached_by(seed)
    except Exception as error:
        error.add_note(f"replay it with: SIMULATION_SEEDS={seed} pytest tests/simulation")
        raise


def test_the_seeds_reach_every_transition_and_situation_of_a_moved_program():
    missing, seed = TRANSITIONS | SITUATIONS, 0
    while missing and (seed := seed + 1) <= 5 * SEEDS:  # Any change to a core reshuffles the seeds.
        missing -= reached_by(seed)
    assert not missing


def test_a_seed_always_gives_the_same_run():
    first, second = World(7), World(7)
    first.run()
    second.run()
    assert first.spooler.records == second.spooler.records != []
