"""`bpspool run` with no options, which takes a way of its own to the client."""

import sys


def test_run_without_options_loads_no_parser(cluster):
    traced = sys.executable, "-P", "-Ximporttime", "-m", "spooler.admin"
    done = cluster.run(*traced, "run", "echo", "--slots", "--", "-h", check=True)
    assert done.stdout == "--slots -- -h\n"
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "spooler.admin.run_client" in loaded
    assert not loaded & {"typer", "msgspec", "spooler.api"}
