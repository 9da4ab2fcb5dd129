"""What a user chose is only text to the site's mail program."""

from tests.cluster import Cluster, eventually


def test_users_text_is_not_in_the_mailers_arguments_and_starts_no_line(tmp_path):
    mailer, letter = tmp_path / "mailer", tmp_path / "letter"
    mailer.write_text(
        f'#!/bin/sh\n{{ echo "$2"; cat; }} > {letter}.new; mv {letter}.new {letter}\n'
    )
    mailer.chmod(0o755)
    with Cluster(tmp_path / "cluster", nodes=1, settings=f'mailer = "{mailer}"') as cluster:
        options = ("-m", "a", "-N", "a$(id)", "-i", "/absent\n~!id")
        cluster.run("qsub", *options, "-b", "y", "true", cwd=tmp_path, check=True)
        eventually(letter.exists)
    subject, heading, *body = letter.read_text().splitlines()
    assert (subject, heading) == ("Job 1 Aborted", "Job 1 (a$(id)) Aborted")
    assert "~!id" in body[-1] and all(line.startswith(" ") for line in body)
