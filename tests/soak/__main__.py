"""Runs real jobs of three users on namespace nodes through faults, and counts the harm."""

import argparse
import sys
import time
from contextlib import suppress

from tests.cluster import eventually
from tests.soak.faults import LEASE, Faults
from tests.soak.jobs import QUEUES, Jobs
from tests.testbed import Testbed, obstacle

BACKLOG = 200
SPARED_FROM, MEASURED_FROM = 0.5, 0.6  # Of the run. The time between lets the daemons warm up.
MEMORY_SLACK, DESCRIPTOR_SLACK = 6 << 20, 3
SETTLE_SECONDS = 120
WATCHED = {"spooler": "spooler", "agent": "master's agent", "node1": "node1's agent"}


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    for name, default in {"jobs": 10_000, "faults": 210, "nodes": 8, "seed": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    if not 2 <= options.faults <= options.jobs <= min(50_000, 1000 * options.faults):
        parser.error("give at least 2 faults, 1 to 1,000 jobs for each, and 50,000 jobs at most")
    if not 1 <= options.nodes <= 100:
        parser.error("give 1 to 100 nodes")
    if why := obstacle():
        sys.exit(f"soak: {why}")
    with Testbed(options.nodes, slots=8, settings=f"lease = {LEASE}\n{QUEUES}") as testbed:
        failed = soak(testbed, options)
    print(f"soak: FAILED: {', '.join(failed)}" if failed else "soak: passed")
    sys.exit(bool(failed))


def soak(testbed, options):
    """Returns the names of the checks that failed."""
    jobs, faults = Jobs(testbed, options.seed), Faults(testbed, options.seed)
    began = time.monotonic()
    for turn in range(options.faults):
        if turn == int(options.faults * MEASURED_FROM):
            settle(testbed, faults, jobs)
            before, jobs_before = measure(testbed), jobs.count
        with suppress(AssertionError):
            eventually(lambda: not has_jobs(testbed, BACKLOG), SETTLE_SECONDS)
        faults.strike(spare_daemons=turn >= options.faults * SPARED_FROM)
        jobs.submit(options.jobs * (turn + 1) // options.faults - jobs.count)
        if turn % 20 == 19:
            seconds = time.monotonic() - began
            print(f"{seconds:4.0f} s: {jobs.count:,} jobs, {turn + 1} faults", file=sys.stderr)
    settle(testbed, faults, jobs)
    after = measure(testbed)

    harm, facts = jobs.audit()
    harm["stray processes"] = [each.info["name"] for each in testbed.job_processes()]
    print(f"{jobs.count:,} jobs and {options.faults} faults in {time.monotonic() - began:.0f} s")
    for name, count in (*sorted(faults.counts.items()), *facts.items()):
        print(f"{count:8,}  {name}")
    for name, cases in harm.items():
        print(f"{len(cases):8,}  {name}", *cases[:10])
    for job in harm["lost"][:3] + harm["wrong results"][:3]:
        print(testbed.bpspool("why", job).stdout)
        print(testbed.run("sh", "-c", f"cat /home/*/locks/{jobs.by_id[job].key}.errors").stdout)
    print(f"At rest, before and after the last {jobs.count - jobs_before:,} jobs:")
    return [name for name, cases in harm.items() if cases] + compare(before, after)


def has_jobs(testbed, least):
    count = len(testbed.client.jobs())
    if count >= least:
        time.sleep(0.3)  # Asking is work for the spooler.
    return count >= least


def settle(testbed, faults, jobs):
    """Whatever is still there after this is counted as lost, or as a stray."""
    faults.cease()
    with suppress(AssertionError):
        eventually(lambda: jobs.runs_have_returned() and not has_jobs(testbed, 1), SETTLE_SECONDS)
    testbed.await_nodes()
    with suppress(AssertionError):
        eventually(lambda: not testbed.job_processes(), 2 * LEASE)
    time.sleep(LEASE)  # Connections that a cut has orphaned close by then.


def measure(testbed):
    daemons = {title: testbed.daemon(name) for name, title in WATCHED.items()}
    return {title: (each.memory_info().rss, each.num_fds()) for title, each in daemons.items()}


def compare(before, after):
    failed = []
    for title, (memory, descriptors) in after.items():
        old_memory, old_descriptors = before[title]
        print(
            f"  {title:16}{old_memory / 2**20:5.1f} -> {memory / 2**20:5.1f} MB,"
            f"{old_descriptors:5} -> {descriptors} descriptors"
        )
        if memory > old_memory + MEMORY_SLACK:
            failed.append(f"the {title} grew")
        if descriptors > old_descriptors + DESCRIPTOR_SLACK:
            failed.append(f"the {title} keeps descriptors")
    return failed


main()
