import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from spooler.api import Client
from tests.cluster import eventually


@pytest.fixture
def pbs(cluster, tmp_path):
    cluster.bpspool("link", tmp_path / "bin", "--dialect", "pbs", check=True)

    def run(command, *words, **options):
        return cluster.run(tmp_path / "bin" / command, *words, cwd=tmp_path, **options)

    return run


@pytest.fixture
def submit(pbs):
    return lambda script, *words: pbs("qsub", *words, input=script, check=True).stdout.strip()


def number(job):
    return int(job.partition(".")[0].removesuffix("[]"))


def finish(cluster, *jobs):
    return Client(cluster.home).wait(*map(number, jobs), timeout=60)


def state(pbs, job):
    return pbs("qstat", job).stdout.splitlines()[2].split()[4]


def test_a_script_gets_its_directives_variables_and_files(cluster, pbs, tmp_path):
    (tmp_path / "job.pbs").write_bytes(
        b"\xef\xbb\xbf#!/bin/sh\r\n#PBS -N first -q batch  # a remark\r\n"
        b'#PBS -l nodes=2:ppn=3, walltime=0:10:00\r\n#PBS -v LIST="a,b",C=d\r\n'
        b'cd $PBS_O_WORKDIR; echo $PBS_JOBID $PBS_QUEUE $LIST $C "$2"; uniq -c <$PBS_NODEFILE\r\n'
        b"#PBS -N late\r\necho oops >&2; exit 4\r\n"
    )
    done = pbs("qsub", "-W", "block=true", "-F", "x 'y z'", "job.pbs")
    job = done.stdout.strip()
    assert done.returncode == 4
    assert "job.pbs:6: #PBS after the first command" in done.stderr
    first, *nodes = (tmp_path / f"first.o{number(job)}").read_text().splitlines()
    assert first == f"{job} batch a,b d y z"
    assert [line.split()[0] for line in nodes] == ["3", "3"]
    assert (tmp_path / f"first.e{number(job)}").read_text() == "oops\n"


def test_an_ended_job_is_unknown_except_with_x(cluster, pbs, submit):
    job = submit("exit 3")
    finish(cluster, job)
    gone = pbs("qstat", number(job))
    assert (gone.returncode, gone.stderr.splitlines()[0]) == (153, f"qstat: Unknown Job Id {job}")
    details = pbs("qstat", "-x", "-f", job).stdout
    assert "job_state = F\n" in details and "Exit_status = 3\n" in details


@pytest.mark.parametrize(("option", "mark"), [("-t", "-"), ("-J", ".")])
def test_both_kinds_of_array_name_their_files(cluster, pbs, submit, tmp_path, option, mark):
    job = submit("echo $PBS_ARRAYID $PBS_ARRAY_INDEX", option, "0-4:2", "-j", "oe", "-h")
    assert [line.split()[0] for line in pbs("qstat", "-t", job).stdout.splitlines()[3:]] == [
        job.replace("[]", f"[{task}]") for task in (0, 2, 4)
    ]
    pbs("qdel", job.replace("[]", "[2]"), check=True)
    pbs("qrls", job, check=True)
    finish(cluster, job)
    files = {path.name: path.read_text() for path in tmp_path.glob("STDIN.*")}
    assert files == {f"STDIN.o{number(job)}{mark}{n}": f"{n} {n}\n" for n in (0, 4)}


def test_a_job_whose_dependency_fails_is_deleted_with_the_reason(cluster, pbs, submit):
    first = submit("exit 1", "-h")
    kinds = ("afterok", "afternotok", "afterany", "after")
    jobs = [submit("true", "-W", f"depend={kind}:{first}") for kind in kinds]
    jobs.append(submit("true", "-W", f"depend=afterok:{number(jobs[0])}"))
    assert state(pbs, jobs[0]) == "H"
    pbs("qrls", number(first), check=True)
    states = [info.state for info in finish(cluster, *jobs)]
    assert states == ["cancelled", "succeeded", "succeeded", "succeeded", "cancelled"]
    assert "was to succeed first, but failed" in pbs("qstat", "-xf", jobs[0]).stdout


def test_a_job_that_submits_stays_in_its_dialect(cluster, submit, tmp_path):
    finish(cluster, submit("echo true | qsub -o /dev/null -j oe", "-d", ".", "-o", "id"))
    assert (tmp_path / "id").read_text().endswith(f".{cluster.status()['spooler']['master']}\n")


def test_pbsdsh_runs_once_for_each_line_of_the_node_file(cluster, submit, tmp_path):
    script = "pbsdsh sh -c 'echo $PBS_VNODENUM ${BPSPOOL_AGENT##*/}'; pbsdsh -u sh -c 'exit 3'"
    job = submit(script, "-l", "select=2:ncpus=2:mpiprocs=2", "-o", "out", "-d", ".")
    assert finish(cluster, job)[0].status == 3
    ranks, nodes = zip(
        *map(str.split, sorted((tmp_path / "out").read_text().splitlines())), strict=True
    )
    assert ranks == ("0", "1", "2", "3") and len(set(nodes)) == 2


def test_qalter_qhold_and_qselect_find_a_waiting_job(cluster, pbs, submit):
    job = submit("true", "-a", "209901010000")
    assert state(pbs, job) == "W"
    pbs("qalter", "-N", "renamed", "-l", "walltime=1:00:00", number(job), check=True)
    pbs("qhold", job, check=True)
    assert pbs("qselect", "-N", "renamed", "-s", "H").stdout == f"{job}\n"
    assert "01:00:00 H" in pbs("qstat", "-a", job).stdout
    assert "renamed" in cluster.run("qstat").stdout
    assert pbs("qstat", "-Q", "workq").stdout.splitlines()[2].split()[7] != "0"
    pbs("qdel", job, check=True)


def test_output_waits_for_a_folder_that_the_job_makes_and_is_kept_if_none_comes(pbs, tmp_path):
    options = ("-W", "block=true", "-j", "oe", "-o")
    made = pbs("qsub", *options, "new/log", input="echo a; mkdir $PBS_O_WORKDIR/new; echo b")
    assert made.returncode == 0 and "no directory" in made.stderr
    assert (tmp_path / "new/log").read_text().endswith("a\nb\n")
    never = pbs("qsub", *options, "never/log", input="echo kept; echo $TMPDIR >$PBS_O_WORKDIR/t")
    assert never.returncode and "cannot deliver" in pbs("qstat", "-xf", never.stdout.strip()).stdout
    assert Path((tmp_path / "t").read_text().strip(), "stdout").read_text().endswith("kept\n")


def test_pbsnodes_describes_each_node(pbs):
    assert pbs("pbsnodes", "-a").stdout.count("np = 4\n") == 3
    assert pbs("pbsnodes", "-l").stdout == ""


def test_grid_engines_directives_are_not_ignored_in_silence(pbs):
    done = pbs("qsub", "-o", "/dev/null", "-j", "oe", input="#$ -cwd\ntrue\n")
    assert "STDIN:1: this is PBS's qsub, which ignores #$ lines" in done.stderr


@pytest.mark.parametrize(
    "words",
    [
        "-X",
        "-Z",
        "-c enabled",
        "-q nosuch",
        "-l nosuch=1",
        "-l walltime=soon",
        "-l nodes=1:ppn=2+1:ppn=3",
        "-t 5-1",
        "-W depend=before:1",
        "-W depend=afterok:99999999",
        "-W stagein=x",
        "absent.pbs",
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(pbs, words):
    done = pbs("qsub", *words.split(), input="true")
    (line,) = done.stderr.splitlines()
    assert done.returncode and not done.stdout
    assert words.split()[-1].partition("=")[0] in line or "99999999" in line


def test_a_remark_after_a_directive_may_hold_quotes(pbs, submit):
    job = submit("#PBS -N 'a #b'  # it isn't \"c\"\n#PBS -h -v X=\"1,2\" # that's all\ntrue\n")
    assert "Job_Name = a #b\n" in pbs("qstat", "-f", job).stdout
    pbs("qdel", job, check=True)


def test_qstat_shows_a_queue_in_full_and_arrays_alone(pbs, submit):
    plain, array = submit("true", "-h", "-q", "batch"), submit("true", "-h", "-J", "1-2")
    assert pbs("qstat", "-Qf", "batch").stdout.startswith("Queue: batch\n    queue_type")
    listed = pbs("qstat", "-J").stdout.split()
    assert array in listed and plain not in listed
    pbs("qdel", plain, array, check=True)


def test_the_cure_that_why_gives_for_an_error_works(cluster, submit, tmp_path):
    job = submit("true", "-d", tmp_path / "absent")
    eventually(lambda: Client(cluster.home).job(number(job)).state == "error")
    assert f"`bpspool release {number(job)}`" in cluster.bpspool("why", job).stdout
    (tmp_path / "absent").mkdir()
    cluster.bpspool("release", job, check=True)
    assert finish(cluster, job)[0].status == 0


def test_a_job_is_found_through_the_server_that_qstat_names(pbs, submit):
    job = submit("true", "-h", "-q", "batch")
    server = pbs("qstat", "-B").stdout.splitlines()[2].split()[0]
    for destination in (f"@{server}", f"batch@{server}"):
        assert f"Job Id: {job}\n" in pbs("qstat", "-f", "-1", destination).stdout
    assert job not in pbs("qstat", f"workq@{server}").stdout
    assert int(pbs("qstat", "-q", "batch").stdout.splitlines()[5].split()[6]) >= 1
    pbs("qdel", job, check=True)


def test_json_has_nested_resources_and_the_exit_status(cluster, pbs, submit):
    asked = ("-l", "mem=64mb,vmem=9000tb,ncpus=2", "-P", "any", "-c", "n", "-N", 'a"b')
    jobs = submit("exit 3", *asked), submit("true")
    finish(cluster, *jobs)
    found = json.loads(pbs("qstat", "-x", "-f", "-F", "json", *jobs).stdout)["Jobs"]
    assert [found[job]["Exit_status"] for job in jobs] == [3, 0]
    first = found[jobs[0]]
    assert (first["Job_Name"], first["job_state"], first["project"]) == ('a"b', "F", "any")
    assert first["Resource_List"] == {"mem": "64mb", "vmem": "9000tb", "ncpus": 2, "nodect": 1}


def test_a_site_can_answer_as_torque_under_another_name(cluster, pbs, submit, tmp_path):
    settings = cluster.home / "bpspool.toml"
    before = settings.read_text()
    settings.write_text(f'{before}\n[pbs]\nserver = "pbsserver"\ntorque = true\n')
    try:
        cluster.bpspool("reload", check=True)
        job = submit("echo $PBS_JOBID; exit 3", "-N", "a<b&", "-o", "out")
        finish(cluster, job)
        assert (tmp_path / "out").read_text() == f"{job}\n" == f"{number(job)}.pbsserver\n"
        assert state(pbs, job) == "C" and job in pbs("qstat").stdout
        (found,) = ElementTree.fromstring(pbs("qstat", "-f", "-x", job).stdout)
        paths = ("Job_Id", "Job_Name", "exit_status", "Resource_List/ncpus")
        assert list(map(found.findtext, paths)) == [job, "a<b&", "3", "1"]
    finally:
        settings.write_text(before)
        cluster.bpspool("reload", check=True)


def test_old_output_is_overwritten_but_not_the_id_that_qsub_put_there(cluster, submit, tmp_path):
    line = "echo echo ran | bin/qsub -h -o log >>log"
    cluster.run("sh", "-c", line, cwd=tmp_path, check=True)
    job = (tmp_path / "log").read_text().strip()
    cluster.bpspool("release", job, check=True)
    finish(cluster, job)
    assert (tmp_path / "log").read_text() == f"{job}\nran\n"
    finish(cluster, submit("echo again", "-o", "log"))
    assert (tmp_path / "log").read_text() == "again\n"


def test_clients_find_the_version_the_nodes_sizes_and_a_jobs_node_count(pbs, submit):
    assert pbs("pbsnodes", "--version").stdout.startswith("pbs_version = ")
    assert "status = opsys=linux,ncpus=4,physmem=" in pbs("pbsnodes", "-av").stdout
    job = submit("true", "-h", "-l", "nodes=2:ppn=1", "-m", "a", "-M", "$USER@localhost")
    assert "Resource_List.nodect = 2\n" in pbs("qstat", "-f", job).stdout
    pbs("qdel", job, check=True)
