"""When a source submits, lets go and backs off, with the test as the site and the clock."""

from math import inf

from nodeagent.protocol.messages import Machine
from spooler.model.pilot import Bounds, PilotOptions, PilotStage, SiteAccess, SiteJob, SourceRecord
from spooler.provision import pilot_rules as rules
from spooler.provision.pilot_rules import NodeProgress
from spooler.schedule.pilot_demand import PilotDemand

MACHINE = Machine(2, 2, 1 << 30, "x86_64")


class Tended:
    def __init__(self, most=3, idle=300, sized=True):
        self.source = SourceRecord(
            "s", PilotOptions("slurm", (), most, idle), SiteAccess({}, {}, b"/")
        )
        self.now, self.sized, self.nodes, self.site = 1000.0, sized, {}, {}
        self.submitted, self.rejection = [], ""

    def run(self, seconds=1, want=0, kept=()):
        for _ in range(seconds):
            self.now += 1
            self._turn(PilotDemand(want, frozenset(kept)))

    def _turn(self, want):
        source, now = self.source, self.now
        rules.on_listing(source, self.site, self.nodes, now, lambda pilot: "its last words")
        rules.review(source, self.nodes, want, now, lambda pilot: "its last words")
        while pilot := rules.next_pilot(source, self.nodes, want, self.sized, now):
            self.submitted.append(now)
            self.nodes[pilot.node] = NodeProgress()
            if self.rejection:
                rules.on_rejected(source, pilot, self.rejection, now)
            else:
                pilot.job = pilot.node
                self.site[pilot.node] = SiteJob(pilot.job, "")
        for job in rules.due_for_cancel(source, now):
            self.site.pop(job, None)

    def join(self, node, machine=MACHINE, ends=inf, **progress):
        self.site[node] = SiteJob(node, "", running=True, time_limit=600)
        self.nodes[node] = NodeProgress(machine, up=True, ends=ends, **progress)

    def stages(self):
        return [pilot.stage for pilot in self.source.pilots]


def test_as_many_are_submitted_as_the_work_wants_and_the_limit_allows():
    manager = Tended()
    for want, count in ((0, 0), (2, 2), (50, 3)):
        manager.run(10, want)
        assert len(manager.submitted) == count


def test_one_goes_ahead_while_their_size_is_unknown():
    manager = Tended(sized=False)
    manager.run(100, want=3)
    assert len(manager.submitted) == 1


def test_one_whose_end_is_not_yet_known_still_counts_as_coming():
    manager = Tended()
    manager.run(want=1)
    manager.join("s-1", ends=0)
    manager.run(10, want=1)
    assert len(manager.submitted) == 1


def test_an_idle_pilot_leaves_after_its_time_and_has_a_moment_to_end_by_itself():
    manager = Tended()
    manager.run(want=1)
    manager.join("s-1", busy_at=manager.now + 50)
    manager.run(349)
    assert manager.stages() == [PilotStage.UP]
    manager.run()
    assert manager.stages() == [PilotStage.LEAVING] and manager.site
    manager.run(rules.LEAVE_SECONDS + 1)
    assert not manager.site and not manager.stages() and not manager.source.failures


def test_a_queued_pilot_that_no_work_wants_is_cancelled_after_the_idle_time():
    manager = Tended(idle=10)
    manager.run(want=2)
    manager.run(20, want=1)
    assert list(manager.site) == ["s-1"]


def test_a_pilot_stays_for_a_wide_job_that_waits_for_the_others():
    manager = Tended(most=2, idle=10)
    manager.run(want=2)
    manager.join("s-1")
    manager.run(100, want=1, kept=["s-1"])
    assert manager.stages() == [PilotStage.UP, PilotStage.QUEUED]


def test_an_idle_pilot_with_too_little_time_left_makes_way_for_a_fresh_one():
    manager = Tended(most=1)
    manager.run(want=1)
    manager.join("s-1", busy_at=manager.now, proven=True)
    manager.run(15, want=1)
    assert list(manager.site) == ["s-2"] and not manager.source.failures


def test_pilots_that_never_suit_the_work_back_off():
    manager = Tended(most=1)
    for _ in range(3600):
        manager.run(want=1)
        for node in manager.site:
            manager.join(node)
    assert len(manager.submitted) < 15
    assert "could not take the work" in manager.source.complaint


def test_rejections_back_off_by_doubling_up_to_a_limit_and_a_success_ends_that():
    manager = Tended()
    manager.rejection = "sbatch: error: no"
    manager.run(2000, want=3)
    pauses = [b - a for a, b in zip(manager.submitted, manager.submitted[1:], strict=False)]
    assert pauses == [5, 10, 20, 40, 80, 160, 320, 600, 600]
    assert "the last pilot of s failed: sbatch: error: no" in rules.news(
        manager.source, manager.now
    )
    assert rules.room(manager.source) == 0
    manager.rejection = ""
    manager.run(600, want=3)
    (node,) = manager.site
    manager.join(node, busy_at=manager.now, proven=True)
    manager.run(want=2)
    assert len(manager.site) == 3 and not manager.source.complaint


def test_pilots_that_die_together_are_one_failure_with_their_last_words():
    manager = Tended()
    manager.run(5, want=3)
    manager.site = {node: SiteJob(node, "", over=True, remark="FAILED") for node in manager.site}
    manager.run(want=3)
    assert manager.source.failures == 1 and not manager.stages()
    assert manager.source.complaint.endswith("before it joined: FAILED; its log: its last words")


def test_a_pilot_that_runs_and_never_joins_is_cancelled():
    manager = Tended()
    manager.run(want=1)
    manager.site["s-1"] = SiteJob("s-1", "", running=True)
    manager.run(rules.JOIN_SECONDS + 3, want=1)
    assert "s-1" not in manager.site and "did not join" in manager.source.complaint


def test_running_out_of_time_is_no_failure():
    manager = Tended()
    manager.run(want=1)
    manager.join("s-1", ends=manager.now + 10)
    manager.run(10)
    manager.site.clear()
    manager.run()
    assert not manager.stages() and not manager.source.failures


def test_an_early_end_is_a_failure_only_if_no_task_was_finished():
    for proven in (False, True):
        manager = Tended()
        manager.run(want=1)
        manager.join("s-1", busy_at=manager.now, proven=proven)
        manager.run()
        manager.nodes["s-1"] = NodeProgress(
            MACHINE, up=False, proven=True
        )  # Its task was sent back.
        manager.run()
        assert manager.source.failures == (not proven)


def test_a_pilot_whose_id_a_crash_lost_is_found_again_or_else_forgotten():
    manager = Tended()
    manager.run(want=2)
    for pilot in manager.source.pilots:
        pilot.job = ""
    del manager.site["s-2"]
    manager.run(5)
    assert [pilot.job for pilot in manager.source.pilots] == ["s-1"]
    assert not manager.source.failures


def test_what_pilots_turn_out_to_be_replaces_what_their_options_suggested():
    manager, bounds = Tended(), Bounds(lifetime=9000)
    assert not rules.offer(manager.source, bounds, 0, "x86_64").sized
    manager.run(want=2)
    manager.join("s-1", Machine(1, 1, 1 << 30, "x86_64"))
    manager.join("s-2")
    manager.run()
    offer = rules.offer(manager.source, bounds, 0, "x86_64")
    assert (offer.machines, offer.lifetime, offer.sized) == ((MACHINE,), 600, True)


def test_a_quiet_site_is_asked_twice_a_minute():
    polls = [0.0]
    while polls[-1] < 3600:
        polls.append(rules.next_poll(polls[-1], last_activity=0))
    assert polls[1] == 1 and polls[-1] - polls[-2] == 30 and len(polls) < 135
