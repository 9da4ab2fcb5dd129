"""Someone with Slurm's commands on PATH, in a directory of their own."""

from tests.cluster import eventually

LINGER = "touch started; until [ -e go ]; do sleep 0.05; done"


class SlurmUser:
    def __init__(self, cluster, commands, folder):
        self.cluster, self.folder, self.jobs = cluster, folder, []
        self._path = f"{commands}:{cluster.environment['PATH']}"

    def _options(self, options):
        return {
            **options,
            "cwd": self.folder,
            "env": {"PATH": self._path, **options.get("env", {})},
        }

    def start(self, *argv, **options):
        return self.cluster.start(*argv, **self._options(options))

    def run(self, *argv, **options):
        return self.cluster.run(*argv, **self._options(options))

    def lines(self, *argv, **options):
        return self.run(*argv, check=True, **options).stdout.splitlines()

    def script(self, name, *lines):
        (self.folder / name).write_text("\n".join(("#!/bin/bash", *lines, "")))
        (self.folder / name).chmod(0o755)
        return name

    def submit(self, *argv, **options):
        (job,) = self.lines("sbatch", "--parsable", *argv, **options)
        self.jobs.append(job)
        return job

    def output_of(self, *argv, **options):
        """Of a job that must succeed."""
        done = self.run("sbatch", "--wait", "-o", "out", *argv, **options)
        assert done.returncode == 0, done.stderr + self.read("out")
        return self.read("out").splitlines()

    def read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def await_file(self, name):
        eventually((self.folder / name).exists)

    def queue(self, jobs, columns, *options):
        return sorted(self.lines("squeue", "-h", "-j", jobs, "-o", columns, *options))

    def accounts(self, job, columns, *options):
        """Once the job has ended."""
        eventually(lambda: not self.queue(job, "%i"))
        rows = self.lines("sacct", "-nP", "-j", job, "-o", columns, *options)
        return [row.replace(job, "J", 1) if row.startswith(job) else row for row in rows]
