"""Each script in cases/ must print what it printed beside HTCondor 23.9."""

import getpass
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "cases"


@pytest.mark.parametrize("name", sorted(case.stem for case in CASES.glob("*.sh")))
def test_case_prints_what_htcondor_did(cluster, tmp_path, name):
    variables = {"CASES": str(CASES), "LC_ALL": "C", "USER": getpass.getuser()}
    case = cluster.run("bash", CASES / f"{name}.sh", cwd=tmp_path, env=variables)
    assert case.stdout == (CASES / f"{name}.expected").read_text(), case.stderr
