"""The view's client and server, joined to each other without a cluster."""

from collections import Counter
from pathlib import Path

import pytest

from tests.nodeagent.view import mounted, requests, scenarios

SMALL_FILES = """import os, shutil
os.makedirs("view0/a/b")
names = [f"view0/a/b/{number}" for number in range(50)]
for name in names:
    with open(name, "w") as file:
        file.write(name)
assert all(entry.stat().st_size for entry in os.scandir("view0/a/b"))
assert all(open(name).read() == name for name in names[::2] + names[-1::-2])
shutil.rmtree("view0/a")"""

# It reads half of each folder. A busy host may spoil some of the runs.
RUNS = """import os
for run in range(5):
    os.mkdir(f"view0/{run}")
    for name in range(40):
        open(f"view0/{run}/{name * 7 % 40}", "w").close()
    names = {
        "written": [name * 7 % 40 for name in range(40)],
        "listed": os.listdir(f"view0/{run}"),
        "sorted": sorted(os.listdir(f"view0/{run}")),
    }["ORDER"]
    for name in names[:20]:
        open(f"view0/{run}/{name}").read()
    os.statvfs("view0")"""

BULK = """import os
os.mkdir("view0/nfs")
content = os.urandom(30_000_000)
with open("view0/nfs/big", "wb", 0) as file:
    for at in range(0, len(content), 50_000):
        file.write(content[at : at + 50_000])
    assert os.fstat(file.fileno()).st_size == os.path.getsize("master/nfs/big") == len(content)
assert open("master/nfs/big", "rb").read() == open("view0/nfs/big", "rb").read() == content"""


@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_scenario(folder, name):
    mounted.run(folder, 3, mounted.PYTHON, "-c", Path(scenarios.__file__).read_text(), name)


def test_the_bulk_of_a_file_on_nfs_passes_the_master_by(folder):
    mounted.run(folder, 1, mounted.PYTHON, "-c", BULK)
    asked = list(requests.parse((folder / "view0.requests").read_bytes()))
    written = sum(len(each.data) for each in asked)
    read = sum(each.size for each in asked if requests.TYPES[each.type] == "READ")
    assert written < 2 << 20 and read < 6 << 20, (written, read)


@pytest.mark.parametrize("order", ["written", "listed", "sorted"])
def test_small_files_that_are_read_in_order_are_opened_ahead(folder, order):
    mounted.run(folder, 1, mounted.PYTHON, "-c", RUNS.replace("ORDER", order))
    asked = requests.parse((folder / "view0.requests").read_bytes())
    opened = {each.node for each in asked if requests.TYPES[each.type] == "OPEN"}
    assert len(opened) > 5 * 20


def test_a_small_file_takes_two_round_trips_to_write_and_one_to_read_or_remove(folder):
    mounted.run(folder, 1, mounted.PYTHON, "-c", SMALL_FILES)
    asked = requests.parse((folder / "view0.requests").read_bytes())
    counts = Counter(requests.TYPES[request.type] for request in asked)
    for unawaited in "WRITE", "CLOSE", "FORGET":
        del counts[unawaited]
    assert 4 * 50 <= counts.total() <= 4 * 50 + 15, counts
