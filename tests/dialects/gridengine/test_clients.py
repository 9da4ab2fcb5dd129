"""Real workflow tools finish through their own Grid Engine support: `pytest -m clients`.

They run on the testbed, as root, with the tools installed in the environment $CLIENTS_VENV.
"""

import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TESTBED = HERE.parents[2] / "scripts" / "testbed"
RESULTS = {
    "dask": "primes 25997",
    "parsl": "merged 88d1bf216a4a23b8",
    "snakemake": "mapped 12000 alignments 9f52e59f7f306749",
}


@pytest.mark.clients
@pytest.mark.parametrize("client", RESULTS)
def test_workflow_gives_the_local_result(client):
    # The script travels as text, since the testbed's users may be unable to read this folder.
    script = (HERE / "clients" / f"{client}.sh").read_text()
    done = subprocess.run([TESTBED, "--", "bash", "-c", script], capture_output=True, text=True)
    assert f"result: {RESULTS[client]}" in done.stdout.splitlines(), done.stdout + done.stderr
