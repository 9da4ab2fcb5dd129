"""bpcp. The nodes here share a file system, as a cluster's home directories do."""

import os

import pytest


@pytest.fixture(autouse=True)
def tree(tmp_path):
    (tmp_path / "d/e").mkdir(parents=True)
    (tmp_path / "d/e/f").write_text("deep")
    (tmp_path / "d/.hidden").write_text("hidden")
    (tmp_path / "f").write_text("plain")
    (tmp_path / "into").mkdir()


@pytest.mark.parametrize(
    ("arguments", "path", "content"),
    [
        ("f 0:g", "g", "plain"),
        ("1:f into", "into/f", "plain"),
        ("0:f 2:into/", "into/f", "plain"),
        ("f -1:g", "g", "plain"),
        ("-a f g", "g", "plain"),
        ("f 0:d/e/f", "d/e/f", "plain"),
        ("-r d 0:new", "new/e/f", "deep"),
        ("-r d/ 0:into", "into/d/.hidden", "hidden"),
        ("-r d/. 0:into", "into/.hidden", "hidden"),
        ("-r d/. 0:new", "new/e/f", "deep"),
        ("f 1:d/.hidden 0:into", "into/.hidden", "hidden"),
        ("f all:f", "f", "plain"),
        ("-r d all:", "d/e/f", "deep"),
    ],
)
def test_copy_lands_where_cp_would_put_it(cluster, tmp_path, arguments, path, content):
    cluster.run("bpcp", *arguments.split(), cwd=tmp_path, check=True)
    assert (tmp_path / path).read_text() == content
    assert not list(tmp_path.rglob(".bpcp*"))


@pytest.mark.parametrize("name", ["-rf", "a b;$(touch x)", "back\\new\nline", "a:b"])
def test_odd_name_stays_a_name(cluster, tmp_path, name):
    (tmp_path / name).write_text("odd")
    cluster.run("bpcp", f"./{name}", "0:into", cwd=tmp_path, check=True)
    assert os.listdir(tmp_path / "into") == [name]


def test_only_p_keeps_the_time(in_job, tmp_path):
    os.utime(tmp_path / "f", (1e9, 1e9))
    (tmp_path / "f").chmod(0o777)
    in_job("umask 022; bpcp -p f 0:kept && bpcp f 0:fresh", check=True)
    kept, fresh = (tmp_path / "kept").stat(), (tmp_path / "fresh").stat()
    assert (kept.st_mtime, kept.st_mode & 0o777) == (1e9, 0o777)
    assert (fresh.st_mtime > 1e9, fresh.st_mode & 0o777) == (True, 0o755)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing 0:f", "no such file"),
        ("0:missing f", "no such file"),
        ("d 0:new", "use -r"),
        ("0:d new", "use -r"),
        ("f 0:no/such", "does not exist"),
        ("f d/e/f 0:f", "not a directory"),
        ("0,1:f new", "only one"),
        ("f 9:g", 'no node "9"'),
        ("f", "name a source and a target"),
    ],
)
def test_failure_is_one_line_and_changes_nothing(cluster, tmp_path, arguments, cause):
    before = set(tmp_path.rglob("*"))
    done = cluster.run("bpcp", *arguments.split(), cwd=tmp_path)
    assert done.returncode != 0
    assert done.stderr.count("\n") == 1
    assert cause in done.stderr
    assert (set(tmp_path.rglob("*")), (tmp_path / "f").read_text()) == (before, "plain")
