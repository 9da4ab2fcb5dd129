"""When a source submits, lets go and backs off, with the test as the site and the clock."""

from math import inf

from nodeagent.protocol.messages import Machine
from spooler.model.pilot import Access, Bounds, Sighting, Source, Stage, Terms
from spooler.provision import pilot_rules as rules
from spooler.provision.pilot_rules import Standing
from spooler.schedule.prospects import Want

MACHINE = Machine(2, 2, 1 << 30, "x86_64")


class Tended:
    def __init__(self, most=3, idle=300, sized=True):
        self.source = Source("s", Terms("slurm", (), most, idle), Access({}, {}, b"/"))
        self.now, self.sized, self.nodes, self.site = 1000.0, sized, {}, {}
        self.submitted, self.rejection = [], ""

    def run(self, seconds=1, want=0, kept=()):
        for _ in range(seconds):
            self.now += 1
            self._turn(Want(want, frozenset(kept)))

    def _turn(self, want):
        source, now = self.source, self.now
        rules.on_listing(source, self.site, self.nodes, now, lambda pilot: "its last words")
        rules.review(source, self.nodes, want, now, lambda pilot: "its last words")
        while pilot := rules.next_pilot(source, self.nodes, want, self.sized, now):
            self.submitted.append(now)
            self.nodes[pilot.node] = Standing()
            if self.rejection:
                rules.on_rejected(source, pilot, self.rejection, now)
            else:
                pilot.job = pilot.node
                self.site[pilot.node] = Sighting(pilot.job, "")
        for job in rules.due_for_cancel(source, now):
            self.site.pop(job, None)

    def join(self, node, machine=MACHINE, ends=inf, **standing):
        self.site[node] = Sighting(node, "", running=True, time_limit=600)
        self.nodes[node] = Standing(machine, up=True, ends=ends, **standing)

    def stages(self):
        return [pilot.stage for pilot in self.source.pilots]


def test_as_many_are_submitted_as_the_work_wants_and_the_limit_allows():
    tended = Tended()
    for want, count in ((0, 0), (2, 2), (50, 3)):
        tended.run(10, want)
        assert len(tended.submitted) == count


def test_one_goes_ahead_while_their_size_is_unknown():
    tended = Tended(sized=False)
    tended.run(100, want=3)
    assert len(tended.submitted) == 1


def test_one_whose_end_is_not_yet_known_still_counts_as_coming():
    tended = Tended()
    tended.run(want=1)
    tended.join("s-1", ends=0)
    tended.run(10, want=1)
    assert len(tended.submitted) == 1


def test_an_idle_pilot_leaves_after_its_time_and_has_a_moment_to_end_by_itself():
    tended = Tended()
    tended.run(want=1)
    tended.join("s-1", busy_at=tended.now + 50)
    tended.run(349)
    assert tended.stages() == [Stage.UP]
    tended.run()
    assert tended.stages() == [Stage.LEAVING] and tended.site
    tended.run(rules.LEAVE_SECONDS + 1)
    assert not tended.site and not tended.stages() and not tended.source.failures


def test_a_queued_pilot_that_no_work_wants_is_cancelled_after_the_idle_time():
    tended = Tended(idle=10)
    tended.run(want=2)
    tended.run(20, want=1)
    assert list(tended.site) == ["s-1"]


def test_a_pilot_stays_for_a_wide_job_that_waits_for_the_others():
    tended = Tended(most=2, idle=10)
    tended.run(want=2)
    tended.join("s-1")
    tended.run(100, want=1, kept=["s-1"])
    assert tended.stages() == [Stage.UP, Stage.QUEUED]


def test_an_idle_pilot_with_too_little_time_left_makes_way_for_a_fresh_one():
    tended = Tended(most=1)
    tended.run(want=1)
    tended.join("s-1", busy_at=tended.now, proven=True)
    tended.run(15, want=1)
    assert list(tended.site) == ["s-2"] and not tended.source.failures


def test_pilots_that_never_suit_the_work_back_off():
    tended = Tended(most=1)
    for _ in range(3600):
        tended.run(want=1)
        for node in tended.site:
            tended.join(node)
    assert len(tended.submitted) < 15
    assert "could not take the work" in tended.source.complaint


def test_rejections_back_off_by_doubling_up_to_a_limit_and_a_success_ends_that():
    tended = Tended()
    tended.rejection = "sbatch: error: no"
    tended.run(2000, want=3)
    pauses = [b - a for a, b in zip(tended.submitted, tended.submitted[1:], strict=False)]
    assert pauses == [5, 10, 20, 40, 80, 160, 320, 600, 600]
    assert "the last pilot of s failed: sbatch: error: no" in rules.news(tended.source, tended.now)
    assert rules.room(tended.source) == 0
    tended.rejection = ""
    tended.run(600, want=3)
    (node,) = tended.site
    tended.join(node, busy_at=tended.now, proven=True)
    tended.run(want=2)
    assert len(tended.site) == 3 and not tended.source.complaint


def test_pilots_that_die_together_are_one_failure_with_their_last_words():
    tended = Tended()
    tended.run(5, want=3)
    tended.site = {node: Sighting(node, "", over=True, remark="FAILED") for node in tended.site}
    tended.run(want=3)
    assert tended.source.failures == 1 and not tended.stages()
    assert tended.source.complaint.endswith("before it joined: FAILED; its log: its last words")


def test_a_pilot_that_runs_and_never_joins_is_cancelled():
    tended = Tended()
    tended.run(want=1)
    tended.site["s-1"] = Sighting("s-1", "", running=True)
    tended.run(rules.JOIN_SECONDS + 3, want=1)
    assert "s-1" not in tended.site and "did not join" in tended.source.complaint


def test_running_out_of_time_is_no_failure():
    tended = Tended()
    tended.run(want=1)
    tended.join("s-1", ends=tended.now + 10)
    tended.run(10)
    tended.site.clear()
    tended.run()
    assert not tended.stages() and not tended.source.failures


def test_an_early_end_is_a_failure_only_if_no_task_was_finished():
    for proven in (False, True):
        tended = Tended()
        tended.run(want=1)
        tended.join("s-1", busy_at=tended.now, proven=proven)
        tended.run()
        tended.nodes["s-1"] = Standing(MACHINE, up=False, proven=True)  # Its task was sent back.
        tended.run()
        assert tended.source.failures == (not proven)


def test_a_pilot_whose_id_a_crash_lost_is_found_again_or_else_forgotten():
    tended = Tended()
    tended.run(want=2)
    for pilot in tended.source.pilots:
        pilot.job = ""
    del tended.site["s-2"]
    tended.run(5)
    assert [pilot.job for pilot in tended.source.pilots] == ["s-1"]
    assert not tended.source.failures


def test_what_pilots_turn_out_to_be_replaces_what_their_options_suggested():
    tended, bounds = Tended(), Bounds(lifetime=9000)
    assert not rules.prospect(tended.source, bounds, 0, "x86_64").sized
    tended.run(want=2)
    tended.join("s-1", Machine(1, 1, 1 << 30, "x86_64"))
    tended.join("s-2")
    tended.run()
    prospect = rules.prospect(tended.source, bounds, 0, "x86_64")
    assert (prospect.machines, prospect.lifetime, prospect.sized) == ((MACHINE,), 600, True)


def test_a_quiet_site_is_asked_twice_a_minute():
    polls = [0.0]
    while polls[-1] < 3600:
        polls.append(rules.next_poll(polls[-1], stirred=0))
    assert polls[1] == 1 and polls[-1] - polls[-2] == 30 and len(polls) < 135
