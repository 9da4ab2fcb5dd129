"""Parents that wait lend their slots, and nothing stands between them and their children."""

from benchmarks.simulation import GB, Simulation


def test_tree_of_depth_five_and_fan_out_four_finishes_on_two_slots():
    cluster = Simulation(1, 2, policy={"users": {"ann": {"slots": 2}}})
    children_left, most_alive = {}, 0
    cluster.submit()
    runnable = cluster.decide()
    while runnable:
        job = runnable.pop()
        if job not in children_left and len(cluster.jobs[job].ancestors) < 5:
            children_left[job] = len([cluster.submit(parent=job) for _ in range(4)])
            cluster.lend(job)
        else:
            cluster.end(cluster.attempt(job).id)
            if parent := cluster.jobs[job].parent:
                children_left[parent] -= 1
                if not children_left[parent]:
                    cluster.lend(parent, False)
                    runnable.append(parent)
        runnable += cluster.decide()
        most_alive = max(most_alive, len(cluster.running))
    assert (len(cluster.history), cluster.running) == (1365, {})
    assert most_alive <= 12


def test_taking_slots_back_overcommits_the_node_for_a_while():
    cluster = Simulation(1, 1)
    parent = cluster.submit()
    cluster.decide()
    cluster.lend(parent)
    child = cluster.submit(parent=parent, tasks=2)
    assert cluster.decide() == [child]
    cluster.lend(parent, False)
    assert cluster.scheduler.slots_used("n0") == 2
    assert cluster.finish(child) == []
    assert cluster.finish(parent) == [child]


def test_reservation_does_not_block_the_child_of_a_waiting_parent():
    cluster = Simulation(1)
    parent = cluster.submit(memory=GB)
    cluster.submit(4, memory=4 * GB, user="bob")
    cluster.submit(user="cat")
    assert cluster.decide() == [parent]
    child = cluster.submit(parent=parent)
    assert cluster.decide() == []
    cluster.lend(parent)
    assert cluster.decide() == [child]


def test_reservation_soon_yields_to_the_child_of_a_parent_that_waits_unseen():
    cluster = Simulation(1)
    parent = cluster.submit()
    cluster.submit(4, user="bob")
    cluster.decide()
    child = cluster.submit(parent=parent)
    cluster.run(50)
    assert child in cluster.started


def test_memory_of_waiting_parents_stays_counted_and_the_deadlock_is_named():
    cluster = Simulation(1)
    parent = cluster.submit(memory=12 * GB)
    cluster.decide()
    cluster.lend(parent)
    child, other = cluster.submit(memory=8 * GB, parent=parent), cluster.submit(4, user="bob")
    assert cluster.decide() == [other]
    assert "waiting parents hold what it needs (job 1)" in cluster.why(child)
    cluster.finish(other)
    assert "it would fit now with 4096 MB of memory for each slot" in cluster.why(child)
