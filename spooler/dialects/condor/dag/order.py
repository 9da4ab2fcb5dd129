"""What condor_submit_dag is asked for. condor_dagman takes the same command line."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from spooler.dialects.condor import options
from spooler.dialects.condor.dag import rescue
from spooler.dialects.condor.dag.graph import Graph
from spooler.dialects.condor.dag.parser import read_graph
from spooler.dialects.condor.dag.settings import Settings, read_settings
from spooler.dialects.condor.options import Line, Option
from spooler.dialects.text import printable
from spooler.model.refusal import Refusal

OPTIONS = (
    Option("force", 1, help="Start over, and set rescue files aside"),
    Option("no_submit", 4, help="Only write the .condor.sub file"),
    Option("update_submit", 1, help="Overwrite the .condor.sub file"),
    Option("maxjobs", 4, 1, "The most node jobs in the queue"),
    Option("maxidle", 4, 1, "Submit no more while this many are idle"),
    Option("maxpre", 5, 1, "The most PRE scripts at once"),
    Option("maxpost", 5, 1, "The most POST scripts at once"),
    Option("maxhold", 4, 1, "The most HOLD scripts at once"),
    Option("dorescuefrom", 5, 1, "Use the rescue file of this number"),
    Option("dorecovery", 5, help="Keep what a run that left no rescue file had done"),
    Option("autorescue", 2, 1, "0 ignores rescue files"),
    Option("alwaysrunpost", 3, help="Run POST even if PRE fails"),
    Option("dontalwaysrunpost", 5, help="Do not (the default)"),
    Option("config", 1, 1, "A file of DAGMAN_ settings"),
    Option("usedagdir", 2, help="Paths in a DAG file start in its own folder"),
    Option("outfile_dir", 1, 1, "The folder for the .dagman.out file"),
    Option("batch-name", 1, 1, "The name that condor_q shows"),
    Option("batch_name", 6, 1, same_as="batch-name"),
    Option("priority", 1, 1, "Added to each node's priority"),
    Option("notification", 3, 1, "When to send mail about the DAG"),
    Option("suppress_notification", 3, help="Nodes send no mail"),
    Option("dont_suppress_notification", 6, help="They may (the default)"),
    Option("import_env", 1, help="Give the DAG all of your variables"),
    Option("include_env", 3, 1, "Give it these, separated by commas"),
    Option("insert_env", 8, 1, "Give it NAME=VALUE;..."),
    Option("append", 1, 1, "A line for the .condor.sub file"),
    Option("insert_sub_file", 3, 1, "A file of such lines"),
    Option("no_recurse", 4, help="Read each sub-DAG when its turn comes (the default)"),
    Option("allowversionmismatch", 3, help="Versions are never compared"),
    Option("debug", 2, 1, "0 keeps the .dagman.out file to errors and the outcome"),
    Option("verbose", 4, help="Say how many nodes were read"),
)
# Those that a sub-DAG inherits.
DEEP = (
    "autorescue",
    "usedagdir",
    "outfile_dir",
    "import_env",
    "include_env",
    "insert_env",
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


class Order(Struct, frozen=True):
    line: Line
    dags: list[str]
    rescue_from: int  # 0 leaves it to the settings.
    priority: int

    def file(self, suffix: str) -> str:
        return f"{self.dags[0]}.{suffix}"

    @property
    def story_file(self) -> str:
        folder, file = self.line.last("outfile_dir"), self.file("dagman.out")
        return f"{folder}/{file.rpartition('/')[2]}" if folder else file

    def batch_name(self, job: object) -> str:
        return self.line.last("batch-name") or f"{self.dags[0].rpartition('/')[2]}+{job}"

    def words(self, names: Sequence[str]) -> list[str]:
        """The command line's options that have these names."""
        chosen = (given for given in self.line.options if given.name in names)
        return [word for given in chosen for word in (f"-{given.name}", *given.values)]


class Plan(Struct, frozen=True):
    graph: Graph
    settings: Settings
    rescue: int  # The number of the rescue file that the graph has been through, or 0.
    warnings: list[str]


def read_order(arguments: Sequence[str]) -> Order:
    line = options.parse(arguments, OPTIONS)
    if not line.operands:
        raise Refusal("no dag file specified; name one, or see -help")
    for name in (*_SETTINGS, "autorescue", "debug"):
        line.number(name)
    priority = line.last("priority") or "0"
    if not (priority.isascii() and priority.removeprefix("-").isdigit() and len(priority) < 10):
        raise Refusal(f'-priority is "{priority}"; give a whole number')
    rescued = rescue.rescued_dags(line.operands[0]) if len(line.operands) == 1 else None
    dags, number = rescued or (line.operands, line.number("dorescuefrom") or 0)
    return Order(line, dags, number, int(priority))


def read_plan(order: Order, environment: Mapping[str, str], afresh: bool = False) -> Plan:
    line = order.line
    graph = read_graph(order.dags, "usedagdir" in line)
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
        warnings.append(printable(f"{order.dags[0]} has no nodes, so nothing will run"))
    number = order.rescue_from
    if number and number not in rescue.numbers(order.dags):
        missing = f"rescue DAG file {rescue.rescue_file(order.dags, number)} does not exist"
        raise Refusal(f"-dorescuefrom {number} specified, but {missing}; choose one that does")
    if not number and settings.auto_rescue and not afresh:
        number = max(rescue.numbers(order.dags), default=0)
    if number:
        warnings += rescue.apply_rescue(graph, rescue.rescue_file(order.dags, number))
    return Plan(graph, settings, number, warnings)
