"""A DAG's settings: from `_CONDOR_` variables, then its CONFIG file, then the command line."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from nodeagent.protocol.text import printable
from spooler.dagman.statements import read_lines, statements
from spooler.model.refusal import Refusal


class DagSettings(Struct):
    """Each is HTCondor's setting of that name, after DAGMAN_. A limit of 0 is none."""

    max_jobs_submitted: int = 0
    max_jobs_idle: int = 1000
    max_pre_scripts: int = 20
    max_post_scripts: int = 20
    max_hold_scripts: int = 20
    max_rescue_num: int = 100
    auto_rescue: bool = True
    always_run_post: bool = False
    submit_depth_first: bool = False
    retry_node_first: bool = False
    reset_retries_upon_rescue: bool = True
    default_append_vars: bool = False


# These pace the polling of HTCondor's own program, or choose between its ways of working.
_MOOT = (
    "user_log_scan_interval",
    "max_submits_per_interval",
    "startup_cycle_detect",
    "use_direct_submit",
    "use_join_nodes",
    "log",
    "log_on_nfs_is_error",
    "config_file",
)
_TRUTHS = {"true": True, "yes": True, "t": True, "1": True}
_TRUTHS |= {"false": False, "no": False, "f": False, "0": False}


def read_settings(
    environment: Mapping[str, str], config: str, given: Mapping[str, str]
) -> tuple[DagSettings, list[str]]:
    """Also gives a warning for each of DAGMan's settings that has no effect here."""
    settings, warnings = DagSettings(), []
    for place, name, value in _assignments(environment, config, given):
        field = name.lower().removeprefix("dagman_")
        if field in DagSettings.__struct_fields__:
            setattr(settings, field, _value(place, name, value, getattr(settings, field)))
        elif field not in _MOOT:
            warnings.append(printable(f"{place}: {name[:60]} is not supported, and has no effect"))
    return settings, warnings


def _assignments(
    environment: Mapping[str, str], config: str, given: Mapping[str, str]
) -> Iterator[tuple[str, str, str]]:
    for name, value in environment.items():
        if name.upper().startswith("_CONDOR_DAGMAN_"):
            yield "the environment", name[len("_CONDOR_") :], value
            if name.upper() == "_CONDOR_DAGMAN_CONFIG_FILE":
                config = config or value
    for line in statements(read_lines(config), config) if config else ():
        name, equals, value = line.text.partition("=")
        if not equals:
            raise line.place.refusal("this is not a setting; write NAME = VALUE")
        yield f"{config}:{line.place.line}", name.strip(), value
    for name, value in given.items():
        yield "the command line", name, value


def _value(place: str, name: str, text: str, default: int) -> int:
    word = text.strip().lower()
    if isinstance(default, bool):
        if word in _TRUTHS:
            return _TRUTHS[word]
    elif word.isascii() and word.isdigit() and len(word) < 10:
        return int(word)
    wanted = "True or False" if isinstance(default, bool) else "a whole number, 0 or more"
    raise Refusal(printable(f'{place}: {name} is "{text.strip()[:40]}"; write {wanted}'))
