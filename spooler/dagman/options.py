"""What condor_submit_dag is asked for. condor_dagman takes the same command line."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from nodeagent.protocol.text import printable
from spooler.dagman import rescue
from spooler.dagman.graph import Graph
from spooler.dagman.parser import read_graph
from spooler.dagman.settings import DagSettings, read_settings
from spooler.dialects.condor.options import ParsedOptions, parse
from spooler.dialects.options import Option
from spooler.model.refusal import Refusal

OPTIONS = (
    Option("force", "", "Start over, and set rescue files aside"),
    Option("no_submit", "", "Only write the .condor.sub file", shortest=4),
    Option("update_submit", "", "Overwrite the .condor.sub file"),
    Option("maxjobs", "VALUE", "The most node jobs in the queue", shortest=4),
    Option("maxidle", "VALUE", "Submit no more while this many are idle", shortest=4),
    Option("maxpre", "VALUE", "The most PRE scripts at once", shortest=5),
    Option("maxpost", "VALUE", "The most POST scripts at once", shortest=5),
    Option("maxhold", "VALUE", "The most HOLD scripts at once", shortest=4),
    Option("dorescuefrom", "VALUE", "Use the rescue file of this number", shortest=5),
    Option("dorecovery", "", "Keep what a run that left no rescue file had done", shortest=5),
    Option("autorescue", "VALUE", "0 ignores rescue files", shortest=2),
    Option("alwaysrunpost", "", "Run POST even if PRE fails", shortest=3),
    Option("dontalwaysrunpost", "", "Do not (the default)", shortest=5),
    Option("config", "VALUE", "A file of DAGMAN_ settings"),
    Option("usedagdir", "", "Paths in a DAG file start in its own folder", shortest=2),
    Option("outfile_dir", "VALUE", "The folder for the .dagman.out file"),
    Option("batch-name", "VALUE", "The name that condor_q shows"),
    Option("batch_name", "VALUE", shortest=6, same_as="batch-name"),
    Option("priority", "VALUE", "Added to each node's priority"),
    Option("notification", "VALUE", "When to send mail about the DAG", shortest=3),
    Option("suppress_notification", "", "Nodes send no mail", shortest=3),
    Option("dont_suppress_notification", "", "They may (the default)", shortest=6),
    Option("import_env", "", "Give the DAG all of your variables"),
    Option("include_env", "VALUE", "Give it these, separated by commas", shortest=3),
    Option("insert_env", "VALUE", "Give it NAME=VALUE;...", shortest=8),
    Option(
        "keep_env", "VALUE", "Give it and its sub-DAGs this variable, over any ENV SET", shortest=8
    ),
    Option("append", "VALUE", "A line for the .condor.sub file"),
    Option("insert_sub_file", "VALUE", "A file of such lines", shortest=3),
    Option("no_recurse", "", "Read each sub-DAG when its turn comes (the default)", shortest=4),
    Option("allowversionmismatch", "", "Versions are never compared", shortest=3),
    Option("allowlogerror", "", "A node needs no log (the default)", shortest=6),
    Option("debug", "VALUE", "0 keeps the .dagman.out file to errors and the outcome", shortest=2),
    Option("verbose", "", "Say how many nodes were read", shortest=4),
)
# Those that a sub-DAG inherits.
DEEP = (
    "autorescue",
    "usedagdir",
    "outfile_dir",
    "import_env",
    "include_env",
    "insert_env",
    "keep_env",
    "suppress_notification",
    "alwaysrunpost",
)
_SETTINGS = {
    "maxjobs": "MAX_JOBS_SUBMITTED",
    "maxidle": "MAX_JOBS_IDLE",
    "maxpre": "MAX_PRE_SCRIPTS",
    "maxpost": "MAX_POST_SCRIPTS",
    "maxhold": "MAX_HOLD_SCRIPTS",
}


class DagOptions(Struct, frozen=True):
    line: ParsedOptions
    dags: list[str]
    rescue_from: int  # 0 leaves it to the settings.
    priority: int

    def file(self, suffix: str) -> str:
        return f"{self.dags[0]}.{suffix}"

    @property
    def out_path(self) -> str:
        folder, file = self.line.last("outfile_dir"), self.file("dagman.out")
        return f"{folder}/{file.rpartition('/')[2]}" if folder else file

    def batch_name(self, job: object) -> str:
        return self.line.last("batch-name") or f"{self.dags[0].rpartition('/')[2]}+{job}"

    def words(self, names: Sequence[str]) -> list[str]:
        """The command line's options that have these names."""
        chosen = (given for given in self.line.options if given.name in names)
        return [word for given in chosen for word in (f"-{given.name}", *given.values)]


class DagPlan(Struct, frozen=True):
    graph: Graph
    settings: DagSettings
    rescue: int  # The number of the rescue file that the graph has been through, or 0.
    warnings: list[str]


def read_options(arguments: Sequence[str]) -> DagOptions:
    line = parse(arguments, OPTIONS)
    if not line.operands:
        raise Refusal("no dag file specified; name one, or see -help")
    for name in (*_SETTINGS, "autorescue", "debug"):
        line.number(name)
    priority = line.last("priority") or "0"
    if not (priority.isascii() and priority.removeprefix("-").isdigit() and len(priority) < 10):
        raise Refusal(f'-priority is "{priority}"; give a whole number')
    rescued = rescue.rescued_dags(line.operands[0]) if len(line.operands) == 1 else None
    dags, number = rescued or (line.operands, line.number("dorescuefrom") or 0)
    return DagOptions(line, dags, number, int(priority))


def read_plan(options: DagOptions, environment: Mapping[str, str], afresh: bool = False) -> DagPlan:
    line = options.line
    graph = read_graph(options.dags, "usedagdir" in line)
    config = line.last("config") or graph.config
    if graph.config not in ("", config.removeprefix("./")):
        raise Refusal(f"-config names {config}, but the DAG names {graph.config}; keep one")
    given = {f"DAGMAN_{name}": v for option, name in _SETTINGS.items() for v in line.all(option)}
    if "autorescue" in line:
        given["DAGMAN_AUTO_RESCUE"] = str(bool(line.number("autorescue")))
    if "alwaysrunpost" in line or "dontalwaysrunpost" in line:
        given["DAGMAN_ALWAYS_RUN_POST"] = str("alwaysrunpost" in line)
    settings, warnings = read_settings(environment, config, given)
    if not graph.nodes:
        warnings.append(printable(f"{options.dags[0]} has no nodes, so nothing will run"))
    number = options.rescue_from
    if number and number not in rescue.numbers(options.dags):
        missing = f"rescue DAG file {rescue.rescue_file(options.dags, number)} does not exist"
        raise Refusal(f"-dorescuefrom {number} specified, but {missing}; choose one that does")
    if not number and settings.auto_rescue and not afresh:
        number = max(rescue.numbers(options.dags), default=0)
    if number:
        warnings += rescue.apply_rescue(graph, rescue.rescue_file(options.dags, number))
    return DagPlan(graph, settings, number, warnings)
