"""condor_submit_dag: checks a DAG, writes the submit file of its job, and submits that."""

import os
import sys
from contextlib import suppress
from dataclasses import replace

from nodeagent.protocol.text import printable
from spooler.dagman import client, lock, rescue
from spooler.dagman.inherited import variables
from spooler.dagman.options import OPTIONS, DagOptions, DagPlan, read_plan
from spooler.dagman.statements import read_text
from spooler.dialects.condor import words
from spooler.dialects.condor.context import Context
from spooler.dialects.condor.submission import prepare_here
from spooler.model.refusal import Refusal
from spooler.model.requests import NewJob

_INHERITED = (
    "CONDOR_CONFIG _CONDOR_* PATH PYTHONPATH PERL* PEGASUS_* TZ HOME USER LANG LC_ALL "
    "XDG_CONFIG_HOME XDG_RUNTIME_DIR BPSPOOL_RULES BPSPOOL_PLACEMENT"
)
_FILES = {
    "condor.sub": "File for submitting this DAG to HTCondor",
    "dagman.out": "Log of DAGMan debugging messages",
    "lib.out": "Log of HTCondor library output",
    "lib.err": "Log of HTCondor library error messages",
    "dagman.log": "Log of the life of condor_dagman itself",
}
_OF_A_RUN = ("condor.sub", "lib.out", "lib.err", "dagman.log")
_SPENT = ("no_submit", "update_submit", "dorescuefrom", "append", "insert_sub_file", "verbose")
# Everyone sees a job's arguments, so these reach it as its environment and a list of names.
_PRIVATE = ("insert_env", "keep_env")
_FINAL_SECONDS = 86_400  # That the FINAL node of a removed DAG may take.


def submit(options: DagOptions, context: Context, dagman: str) -> int:
    rescues = rescue.numbers(options.dags)
    plan, _, job = write_submit_file(options, context, dagman)
    if rescues != rescue.numbers(options.dags):
        print(f"Renaming rescue DAGs newer than number {options.rescue_from}", file=sys.stderr)
    for warning in plan.warnings:
        print(f"WARNING: {printable(warning)}", file=sys.stderr)
    if "verbose" in options.line:
        print(f"Dag contains {len(plan.graph.nodes)} total jobs")
    if "no_submit" not in options.line:
        ids, why = client.submit([job])
        if why:
            os.unlink(options.file("condor.sub"))
            raise Refusal(why)
        print(f"Submitting job(s).\n1 job(s) submitted to cluster {ids[0]}.")
    print(f"\nRunning rescue DAG {plan.rescue}" if plan.rescue else "")
    print("-" * 71)
    for suffix, meaning in _FILES.items():
        file = options.out_path if suffix == "dagman.out" else options.file(suffix)
        print(f"{meaning:51}: {printable(file)}")
    if "no_submit" in options.line:
        print("\n-no_submit given, not submitting DAG to HTCondor. You can do this with:")
        print(f'"condor_submit {printable(options.file("condor.sub"))}"', end="")
    print("\n" + "-" * 71)
    return 0


def write_submit_file(
    options: DagOptions, context: Context, dagman: str
) -> tuple[DagPlan, bytes, NewJob]:
    """Changes no file unless the DAG is sound, and free to run."""
    force = "force" in options.line
    plan = read_plan(options, variables(context), afresh=force)
    job = lock.holder(options.file("lock"))
    if job and client.is_live(job, options.file("lib.out")):
        raise lock.in_use(job)
    again = force or plan.rescue or "update_submit" in options.line or "dorecovery" in options.line
    if not again and (found := [f for f in map(options.file, _OF_A_RUN) if os.path.exists(f)]):
        resume = f", or -dorecovery to go on from where job {job} was removed" if job else ""
        raise Refusal(f'"{found[0]}" already exists; use -f to start the DAG over{resume}')
    if not os.path.isdir(folder := os.path.dirname(options.out_path) or "."):
        raise Refusal(f"-outfile_dir {folder} is not a folder; make it first")
    lines = _description(options, plan, dagman, _inserted(options, context))
    text = os.fsencode("".join(f"{each}\n" for each in lines))
    prepared = prepare_here(text, replace(context, source=options.file("condor.sub")))
    if force or options.rescue_from:
        rescue.retire_after(options.dags, options.rescue_from)
    for suffix in ("halt", *((*_OF_A_RUN, "journal") if force else ())):
        with suppress(FileNotFoundError):
            os.unlink(options.file(suffix))
    _write_private(options.file("condor.sub"), text)
    return plan, text, NewJob(prepared.spec, prepared.payload)


def _write_private(path: str, text: bytes) -> None:
    """It holds variables' values. The file is a new one, as another user may have the old open."""
    with suppress(FileNotFoundError):
        os.unlink(path)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(text)
    except OSError as error:
        os.unlink(path)
        raise OSError(error.errno, error.strerror, path) from None


def _inserted(options: DagOptions, context: Context) -> dict[str, str]:
    """The variables that the command line gives to the DAG and to its sub-DAGs."""
    own = variables(context)
    kept = {name: own[name] for name in options.line.all("keep_env") if name in own}
    return kept | _assignments(options.line.all("insert_env"))


def _assignments(texts: list[str]) -> dict[str, str]:
    """A text that starts with one of | , : has that between its variables, in place of ";"."""
    found: dict[str, str] = {}
    for text in texts:
        found |= words.environment(text, text[0] if text.startswith(("|", ",", ":")) else ";")
    return found


def _description(
    options: DagOptions, plan: DagPlan, dagman: str, inserted: dict[str, str]
) -> list[str]:
    given, graph = options.line, plan.graph
    arguments = options.words([each.name for each in OPTIONS if each.name not in _SPENT + _PRIVATE])
    arguments += [word for name in inserted for word in ("-keep_env", name)]
    arguments += ["-dorescuefrom", str(options.rescue_from)] * bool(
        options.rescue_from
    ) + options.dags
    texts = filter(None, (*arguments, *inserted.values()))
    if not all(word.replace("\t", "").splitlines() == [word] for word in texts):
        raise Refusal("a file's name or an option has a tab or a line break in it; remove that")
    imports = [*_INHERITED.split(), *given.all("include_env"), *graph.imports]
    exports = _assignments(graph.exports) | inserted
    batch_name = literal(options.batch_name("")) + "$(Cluster)" * ("batch-name" not in given)
    lines = [
        f"# Filename: {options.file('condor.sub')}",
        f"# Generated by condor_submit_dag {' '.join(options.dags)} ",
        "universe    = scheduler",
        f"executable  = {literal(dagman)}",
        f"getenv      = {'true' if 'import_env' in given else ','.join(imports)}",
        f"output      = {literal(options.file('lib.out'))}",
        f"error       = {literal(options.file('lib.err'))}",
        f"log         = {literal(options.file('dagman.log'))}",
        f"batch_name  = {batch_name}",
        f"priority    = {options.priority}",
        f"notification = {given.last('notification') or 'never'}",
        "remove_kill_sig = SIGUSR1",
        f"job_max_vacate_time = {_FINAL_SECONDS}",
        "# If it is killed, it is started again and recovers.",
        "on_exit_remove = (ExitSignal =?= 11 || ExitCode =!= UNDEFINED)",
        f"arguments = {_quoted(arguments)}",
        f"environment = {_quoted([f'{name}={value}' for name, value in exports.items()])}",
        f"My.DAG_NodesTotal = {len(graph.nodes)}",
        *(f"My.{attribute}" for attribute in graph.attributes),
        *(read_text(file) for file in given.all("insert_sub_file")),
        *given.all("append"),
    ]
    if any(each.lower().split()[:1] == ["queue"] for each in "\n".join(lines).splitlines()):
        raise Refusal("a line for the .condor.sub file is a queue statement; drop it")
    return [*lines, "queue"]


def literal(text: str) -> str:
    """For a submit file, with nothing left that would be expanded."""
    return text.replace("$", "$(DOLLAR)")


def _quoted(listed: list[str]) -> str:
    return '"' + literal(words.join(listed)).replace('"', '""') + '"'
