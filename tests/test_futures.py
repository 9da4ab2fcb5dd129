"""spooler.futures and spooler.joblib: by themselves, and with their workers on nodes."""

import os
import shlex
import subprocess
import sys
import threading
from concurrent.futures import wait
from concurrent.futures.process import BrokenProcessPool

import pytest

from spooler.futures import ProcessPoolExecutor
from tests.cluster import eventually
from tests.nodeagent.view import mounted
from tests.testbed import Testbed, obstacle


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(2) as executor:
        yield executor


def test_map_keeps_the_order_and_takes_a_lambda(pool):
    assert list(pool.map(lambda a, b: a * b, range(7), range(9), chunksize=3)) == [
        n * n for n in range(7)
    ]


def test_exception_comes_with_the_workers_traceback(pool):
    error = pool.submit(lambda: {}["key"]).exception()
    assert repr(error) == "KeyError('key')"
    assert "in <lambda>" in str(error.__cause__)


def test_what_cannot_be_pickled_fails_its_own_call_only(pool):
    calls = [pool.submit(id, threading.Lock()), pool.submit(lambda: threading.Lock())]
    assert [type(call.exception()) for call in calls] == [TypeError, TypeError]
    assert pool.submit(abs, -1).result() == 1


def test_dead_worker_fails_its_call_and_is_replaced(pool):
    for _ in range(3):
        with pytest.raises(BrokenProcessPool, match="ended with status 3"):
            pool.submit(os._exit, 3).result()
    assert pool.submit(abs, -1).result() == 1


def test_initializer_runs_in_each_fresh_worker():
    options = {"initializer": os.umask, "initargs": (0o123,), "max_tasks_per_child": 1}
    with ProcessPoolExecutor(1, **options) as pool:
        found = list(pool.map(lambda _: (os.getpid(), os.umask(0)), range(2)))
    assert len({pid for pid, _ in found}) == 2
    assert {mask for _, mask in found} == {0o123}


def test_calls_see_the_globals_that_the_initializer_has_set():
    script = """from spooler.futures import ProcessPoolExecutor
model, table = None, {}
def load(): global model; model = "model"; table["key"] = "value"
with ProcessPoolExecutor(1, initializer=load) as pool:
    print(*pool.map(lambda n: f"{model} {table['key']} {n}", range(2)))"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output == "model value 0 model value 1\n"


def test_failed_initializer_breaks_the_pool():
    with ProcessPoolExecutor(1, initializer=int, initargs=("x",)) as pool:
        with pytest.raises(BrokenProcessPool, match="no workers: invalid literal"):
            pool.submit(abs, 1).result()
        with pytest.raises(BrokenProcessPool):
            pool.submit(abs, 1)


def test_killing_the_workers_cancels_the_queue():
    pool = ProcessPoolExecutor(1)
    running, queued = (pool.submit(lambda: threading.Event().wait()) for _ in range(2))
    eventually(running.running)
    pool.kill_workers()
    assert not wait([running, queued], timeout=60).not_done
    assert queued.cancelled()
    assert isinstance(running.exception(), BrokenProcessPool)


# Each call returns only when all five have begun, so they run at once, in five workers.
MEET = """import os, time
def meet(n):
    open(f"here.{n}", "w").close()
    while sum(name.startswith("here.") for name in os.listdir()) < 5: time.sleep(0.02)
    return os.environ["BPSPOOL_AGENT"], os.environ["OMP_NUM_THREADS"]
"""
DRIVERS = {
    "executor": """from spooler.futures import ProcessPoolExecutor
with ProcessPoolExecutor() as pool: found = list(pool.map(meet, range(5)))""",
    "joblib": """import joblib, spooler.joblib
found = joblib.Parallel(n_jobs=-1)(map(joblib.delayed(meet), range(5)))""",
}


@pytest.mark.parametrize("driver", DRIVERS)
def test_workers_spread_over_the_nodes(cluster, tmp_path, driver):
    report = "print(len({node for node, _ in found}) > 1, {threads for _, threads in found})"
    (tmp_path / "driver.py").write_text(f"{MEET}{DRIVERS[driver]}\n{report}\n")
    done = cluster.bpspool("run", "--slots", 5, sys.executable, "driver.py", cwd=tmp_path)
    assert (done.stdout, done.returncode) == ("True {'1'}\n", 0), done.stderr


MAPPED = """import joblib, numpy, spooler.joblib
def fill(row, source):
    row[:] += source[::-1]
    return type(row).__name__
numpy.save("in.npy", numpy.arange(40_001.0))
source = numpy.load("in.npy", mmap_mode="r")
out = numpy.memmap("out", float, "w+", offset=24, shape=(40_001, 6))
out[:] = 1
kinds = joblib.Parallel(n_jobs=3)(joblib.delayed(fill)(row, source) for row in out.T)
print(set(kinds), (out == source[::-1, None] + 1).all())
"""


def test_joblibs_workers_fill_their_callers_mapped_array_from_other_hosts():
    if why := obstacle() or mounted.obstacle():
        pytest.skip(why)
    with Testbed(nodes=3, slots=1, private_home=True) as hosts:
        said = hosts.shell("alice", f"bpspool run --slots 3 python -c {shlex.quote(MAPPED)}")
    assert said == "{'memmap'} True"
