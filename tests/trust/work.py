"""Programs of alice's that move, tell where they started, and run until they are let go."""

from tests.cluster import eventually
from tests.faults.jobs import WAIT


def work(name):
    return WAIT + name


def host_of(testbed, name):
    """Waits for the program's first start."""
    starts = testbed.folder / "alice" / f"{name}.starts"
    return eventually(lambda: starts.exists() and starts.read_text().split())[1]


def let_go(testbed, *names):
    for name in names:
        (testbed.folder / "alice" / f"{name}.go").touch()


def write(testbed, name, text):
    testbed.run("tee", name, user="alice", input=text, check=True)


def last_job(testbed):
    return max(job.id for job in testbed.client.jobs(ended=1000))


def why(testbed, job):
    return testbed.shell("alice", f"bpspool why {job}")


def cause(testbed, job):
    return why(testbed, job).partition("Cause:")[2]
