"""Jobs that tell when they start, and run until they are told to end."""

from tests.cluster import eventually

# It moves, since no rule keeps perl on the master.
WAIT = """perl -e '
    open STARTS, ">>", "$ARGV[0].starts";
    $alone = flock STARTS, 6;
    syswrite STARTS, ($alone ? "alone " : "overlapping ") . `hostname`;
    select undef, undef, undef, 0.05 until -e "$ARGV[0].go"' """


class Probe:
    def __init__(self, cluster, name, *options, placement="auto", after="", user=None):
        self._cluster, self._name = cluster, name
        self.folder = cluster.folder / (user or "")
        done = cluster.run(
            *("qsub", "-terse", "-cwd", "-j", "y", "-o", f"{name}.out", "-N", name, *options),
            input=f"#!/bin/sh\n{WAIT}{name} || exit\n{after}\n",
            env={"BPSPOOL_PLACEMENT": placement},
            check=True,
            **({"user": user} if user else {}),
        )
        self.id = int(done.stdout)

    @property
    def starts(self):
        """The hosts on which its program has started."""
        file = self.folder / f"{self._name}.starts"
        lines = file.read_text().splitlines() if file.exists() else []
        assert all(line.startswith("alone") for line in lines), "it ran twice at once"
        return [line.split()[1] for line in lines]

    def started(self, times=1):
        eventually(lambda: len(self.starts) >= times)
        return self

    def finish(self):
        (self.folder / f"{self._name}.go").touch()

    @property
    def output(self):
        return (self.folder / f"{self._name}.out").read_text()

    @property
    def why(self):
        return self._cluster.bpspool("why", self.id, check=True).stdout
