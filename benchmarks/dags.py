"""The rows of DAGs, which bpspool and HTCondor run from the same files."""

import time
from pathlib import Path

from benchmarks.scheduler import Script
from benchmarks.timing import Failure, call, median, seconds, until

CHAIN = 100
FAN = 1000
LARGE = 100_000


def write_dag(script: Script, nodes: int, lines: list[str]) -> str:
    submit_file, dag = Path(f"{script.path}.sub"), Path(f"{script.path}.dag")
    submit_file.write_text(
        f"executable = {script.path}\narguments = $(JOB)\nshould_transfer_files = NO\n"
        "request_memory = 32\nrequest_disk = 1024\nqueue\n"
    )
    jobs = [f"JOB n{node} {submit_file}" for node in range(nodes)]
    dag.write_text("\n".join([*jobs, *lines, ""]))
    return str(dag)


def run_dag(nodes: int, links: list[str]) -> tuple[float, list[str]]:
    """The seconds from submit until it is known to have ended, and its nodes as they ran."""
    script = Script("echo $1")
    dag = write_dag(script, nodes, links)
    start = time.perf_counter()
    call("condor_submit_dag", dag)
    call("condor_wait", f"{dag}.dagman.log")
    taken = time.perf_counter() - start
    script.expect(nodes)
    return taken, script.marks.read_text().split()


class Dags:
    def dag_chain_s(self) -> float:
        def once() -> float:
            taken, ran = run_dag(CHAIN, [f"PARENT n{n - 1} CHILD n{n}" for n in range(1, CHAIN)])
            if ran != [f"n{node}" for node in range(CHAIN)]:
                raise Failure("a chain ran out of order")
            return taken

        return median(once, 3, 1)

    def dag_fan_s(self) -> float:
        def once() -> float:
            middle, last = " ".join(f"n{node}" for node in range(1, FAN + 1)), f"n{FAN + 1}"
            links = [f"PARENT n0 CHILD {middle}", f"PARENT {middle} CHILD {last}"]
            taken, ran = run_dag(FAN + 2, links)
            if (ran[0], ran[-1]) != ("n0", last):
                raise Failure("a fan ran out of order")
            return taken

        return median(once, 3, 1)

    def dag_accept_s(self) -> float:
        """The submit command alone is timed; then the first node must run."""
        script = Script()
        lines = [f'VARS n{node} part="{node}"' for node in range(LARGE)]
        lines += [f"PARENT n{node // 2} CHILD n{node}" for node in range(2, LARGE)]
        lines += ["PARENT n0 CHILD n1", 'VARS n1 hold="true"']
        dag = write_dag(script, LARGE, lines)
        said: list[str] = []
        taken = seconds(lambda: said.append(call("condor_submit_dag", dag)))
        until(lambda: script.runs() > 0)
        call("condor_rm", said[0].partition("cluster ")[2].partition(".")[0])
        call("condor_wait", f"{dag}.dagman.log")
        return taken
