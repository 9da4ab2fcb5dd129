"""Bytes that need not pass the master do not, and no script can tell."""

import pytest

from tests.nodeagent.moving.jobs import laptop_output, run

SIZE = 20_000_000
MAKE = f"./heavy bytes {SIZE} > in\n"
DIRECT = {
    "redirections": "./heavy cat < in > out",
    "append": "./heavy cat < in >> out",
    "pipe": "./heavy cat < in | ./heavy cat > out",
    "pipe behind the script's own use": """
        { head -c 5; exec ./heavy cat; } < in |
            { dd bs=1 count=3 status=none; exec ./heavy cat; } > out""",
}
SCRIPTS = {
    "reader leaves": "./heavy cat < in | ./heavy take 9000000 | cksum; echo ${PIPESTATUS[@]}",
    "reader leaves while the writer is idle": """
        ./heavy take 9000000 await closed say more < in |
            ./heavy take 9000000 close 0 sleep 300 append closed x > out
        echo ${PIPESTATUS[@]}""",
    "writer closes before it ends": """
        ./heavy cat close 1 await done < in | ./heavy cat append done x > out; cksum < out""",
    "writer ends first": """
        { ./heavy take 9000000 < in | ./heavy take 8990000 sleep 300 cat; } | cksum""",
    "later reader gets the rest": """
        ./heavy cat < in | { ./heavy take 9000001 > out; cksum; }; cksum < out""",
    "later writer follows": "{ ./heavy cat < in; echo end; } | ./heavy cat > out; cksum < out",
    "earlier writer lives on": """
        { { until cmp -s in out; do sleep 0.05; done; echo end; } &
          exec ./heavy cat < in; } | ./heavy cat > out; cksum < out""",
    "writer's child follows": """
        ./heavy run sh -c 'cat in; cat in &' | ./heavy cat > out; cksum < out""",
    "long pipeline": "./heavy cat < in | ./heavy cat | ./heavy cat | ./heavy cat | cksum",
    "appends take turns": """
        { echo a; ./heavy take 70000 < in; echo b; } >> out; ./heavy say c >> out; cksum < out""",
}


@pytest.mark.parametrize("name", DIRECT)
def test_bytes_on_shared_storage_stay_off_the_master(fragile, name):
    job = run(fragile, f"{MAKE}{DIRECT[name]}\ncmp in out && echo same")
    assert job.output == "same\n"
    assert all(program.moved for program in job.programs)
    assert sum(cable.total for cable in fragile.cables.values()) < SIZE / 10


@pytest.mark.parametrize("name", SCRIPTS)
def test_script_prints_what_it_prints_when_nothing_moves(pair, name):
    script = MAKE + SCRIPTS[name]
    expected = laptop_output(pair, script)
    assert run(pair, script, nodes=("node1",)).output == expected
