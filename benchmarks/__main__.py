"""Time bpspool and its peers, each in a throwaway testbed with 8 slots, and judge the targets.

The peers run on one host; bpspool's slots are on two nodes beside its master. Times are medians.
Peers that are missing are installed: HTCondor and HyperQueue in $HTCONDOR_PREFIX and
$HYPERQUEUE_PREFIX if those are set, and the others from Debian. The exit status is 1 if a row could
not be measured; a missed target does not change it.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from itertools import groupby
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from benchmarks.growth.scripts import SCRIPTS as WAITING_SCRIPTS
from benchmarks.rows import ROWS, SYSTEMS, TARGETS, Results, Verdict, figure, judge, plan

HERE = Path(__file__).resolve().parent
SCRIPTS = HERE.parent / "scripts"
CLOSE_PEERS = (
    "hyperqueue",
    "xargs",
    "ssh",
)  # Timed just before us, since a machine's speed drifts.
PACKAGES = {
    "bpspool": ["openmpi-bin", "libopenmpi-dev", "automake", "make"],
    "gridengine": ["gridengine-master", "gridengine-exec", "gridengine-client"],
    "slurm": ["slurmctld", "slurmd", "slurm-client", "munge"],
    "htcondor": ["patchelf"],
    "ssh": ["openssh-server", "openssh-client", "sshfs", "parallel"],
}


def read_arguments() -> argparse.Namespace:
    rows = "".join(f"\n  {row.name:26}{row.meaning}" for row in ROWS.values())
    parser = argparse.ArgumentParser(
        prog="bench",
        description=__doc__,
        epilog=f"systems: {' '.join(SYSTEMS)}\n\nrows:{rows}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("words", nargs="*", metavar="ROW|SYSTEM", help="measure only these")
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")
    parser.add_argument(
        "--delay", type=float, default=0, metavar="MS", help="a round trip for bpspool and ssh"
    )
    arguments = parser.parse_args()
    for word in arguments.words:
        if word not in (*ROWS, *SYSTEMS):
            parser.error(f"{word!r} is neither a row nor a system; --help lists them")
    if not plan(arguments.words):
        parser.error("those systems have none of those rows; name only the rows")
    if os.geteuid():
        parser.error("the testbed needs root; run scripts/bench")
    return arguments


def prepare_environment(scratch: Path) -> None:
    """The testbed's users may be unable to read the checkout, so they get a copy."""
    os.umask(0o022)
    shutil.copytree(HERE, scratch / HERE.name)
    subprocess.run(["chmod", "-R", "a+rX", scratch], check=True)
    path = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
    os.environ.update(PATH=path, PYTHONPATH=str(scratch), LC_ALL="C.UTF-8")
    for peer in "htcondor", "hyperqueue":
        os.environ.setdefault(f"{peer.upper()}_PREFIX", f"{sys.prefix}/{peer}")


def install(system: str, peers: Path) -> bool:
    steps = [[str(SCRIPTS / "install-packages"), *PACKAGES.get(system, [])]]
    steps += [[str(installer)] for installer in peers.glob(f"install-{system}")]
    return all(subprocess.run(step, stdout=sys.stderr).returncode == 0 for step in steps)


def measure(system: str, rows: list[str], peers: Path, delay: float) -> dict[str, float]:
    found: dict[str, float] = {}
    for (scene, slots), its_rows in groupby(rows, lambda row: (ROWS[row].scene, ROWS[row].slots)):
        slots = WAITING_SCRIPTS if scene == "scripts" else slots
        found |= measure_in_testbed(system, list(its_rows), peers, slots, delay)
    return found


def measure_in_testbed(
    system: str, rows: list[str], peers: Path, slots: int, delay: float
) -> dict[str, float]:
    hosts = [f"--nodes={int(system == 'ssh' and delay > 0)}", "--bare", f"--delay={delay}"]
    if system == "bpspool":
        nodes = ROWS[rows[0]].nodes
        hosts = [f"--nodes={nodes}", f"--slots={slots // nodes}", f"--delay={delay}"]
    command = [sys.executable, str(SCRIPTS / "testbed"), "--root", *hosts, "--"]
    command += [str(peers / system), str(slots)]
    command += [sys.executable, "-m", "benchmarks.measure", system, *rows]
    found = {}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as testbed:
        for line in testbed.stdout or ():
            if line.startswith(b'["'):
                row, value = json.loads(line)
                found[row] = value
                print(f"{system} {row} {figure(value)}", file=sys.stderr)
    return found


def print_tables(chosen: dict[str, list[str]], results: Results, verdicts: list[Verdict]) -> None:
    def cell(system: str, row: str) -> str:
        if row in results[system]:
            return figure(results[system][row])
        return "failed" if row in chosen[system] else ""

    figures = Table("row", *(Column(name, justify="right") for name in chosen), box=box.MARKDOWN)
    for row in ROWS:
        if any(cells := [cell(system, row) for system in chosen]):
            figures.add_row(row, *cells)
    targets = Table("row", "found", "wanted", "", box=box.MARKDOWN)
    for row, against, found, wanted, met in verdicts:
        comparison = f" times the speed of {against}" if against else ""
        bound = "at least" if against or ROWS[row].is_rate else "under"
        outcome = "[green]met" if met else "[red]MISSED"
        targets.add_row(row, figure(found) + comparison, f"{bound} {figure(wanted)}", outcome)
    Console(width=120).print(figures, targets if verdicts else "")


def main() -> int:
    arguments = read_arguments()
    chosen = plan(arguments.words)
    if (load := os.getloadavg()[0]) > (os.cpu_count() or 1) / 2:
        print(f"bench: the load is {load:.1f}; only an idle machine is fair", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="bench-", dir="/var/tmp") as scratch:
        prepare_environment(Path(scratch))
        peers = Path(scratch, HERE.name, "peers")
        results = {
            system: measure(system, chosen[system], peers, arguments.delay)
            if install(system, peers)
            else {}
            for system in sorted(chosen, key=lambda system: system not in CLOSE_PEERS)
        }
    verdicts = [verdict for target in TARGETS if (verdict := judge(target, results))]
    failed = [[name, row] for name in chosen for row in chosen[name] if row not in results[name]]
    if arguments.json:
        targets = [verdict._asdict() for verdict in verdicts]
        print(json.dumps({"results": results, "targets": targets, "failed": failed}, indent=2))
    else:
        print_tables(chosen, results, verdicts)
    return 1 if failed else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
