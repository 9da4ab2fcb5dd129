"""condor_submit_dag: checks a DAG, writes the submit file of its job, and submits that."""

import os
import sys
from contextlib import suppress
from dataclasses import replace

from spooler.dagman import line, lock
from spooler.dagman.surroundings import variables
from spooler.dialects.condor import words
from spooler.dialects.condor.context import Context
from spooler.dialects.condor.dag import rescue
from spooler.dialects.condor.dag.order import OPTIONS, Order, Plan, read_plan
from spooler.dialects.condor.dag.statements import read_text
from spooler.dialects.condor.submission import prepare_here
from spooler.dialects.text import printable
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
_FINAL_SECONDS = 86_400  # That the FINAL node of a removed DAG may take.


def submit(order: Order, context: Context, dagman: str) -> int:
    rescues = rescue.numbers(order.dags)
    plan, _, job = write_submit_file(order, context, dagman)
    if rescues != rescue.numbers(order.dags):
        print(f"Renaming rescue DAGs newer than number {order.rescue_from}", file=sys.stderr)
    for warning in plan.warnings:
        print(f"WARNING: {warning}", file=sys.stderr)
    if "verbose" in order.line:
        print(f"Dag contains {len(plan.graph.nodes)} total jobs")
    if "no_submit" not in order.line:
        ids, why = line.submit([job])
        if why:
            os.unlink(order.file("condor.sub"))
            raise Refusal(why)
        print(f"Submitting job(s).\n1 job(s) submitted to cluster {ids[0]}.")
    print(f"\nRunning rescue DAG {plan.rescue}" if plan.rescue else "")
    print("-" * 71)
    for suffix, meaning in _FILES.items():
        file = order.story_file if suffix == "dagman.out" else order.file(suffix)
        print(f"{meaning:51}: {printable(file)}")
    if "no_submit" in order.line:
        print("\n-no_submit given, not submitting DAG to HTCondor. You can do this with:")
        print(f'"condor_submit {printable(order.file("condor.sub"))}"', end="")
    print("\n" + "-" * 71)
    return 0


def write_submit_file(order: Order, context: Context, dagman: str) -> tuple[Plan, bytes, NewJob]:
    """Changes no file unless the DAG is sound, and free to run."""
    force = "force" in order.line
    plan = read_plan(order, variables(context), afresh=force)
    job = lock.holder(order.file("lock"))
    if job and line.is_live(job, order.file("lib.out")):
        raise lock.in_use(job)
    again = force or plan.rescue or "update_submit" in order.line or "dorecovery" in order.line
    if not again and (found := [f for f in map(order.file, _OF_A_RUN) if os.path.exists(f)]):
        resume = f", or -dorecovery to go on from where job {job} was removed" if job else ""
        raise Refusal(f'"{found[0]}" already exists; use -f to start the DAG over{resume}')
    if not os.path.isdir(folder := os.path.dirname(order.story_file) or "."):
        raise Refusal(f"-outfile_dir {folder} is not a folder; make it first")
    text = os.fsencode("".join(f"{each}\n" for each in _description(order, plan, dagman)))
    prepared = prepare_here(text, replace(context, source=order.file("condor.sub")))
    if force or order.rescue_from:
        rescue.retire_after(order.dags, order.rescue_from)
    for suffix in ("halt", *((*_OF_A_RUN, "journal") if force else ())):
        with suppress(FileNotFoundError):
            os.unlink(order.file(suffix))
    with open(order.file("condor.sub"), "wb") as file:
        file.write(text)
    return plan, text, NewJob(prepared.spec, prepared.payload)


def _description(order: Order, plan: Plan, dagman: str) -> list[str]:
    given, graph = order.line, plan.graph
    arguments = order.words([option.name for option in OPTIONS if option.name not in _SPENT])
    arguments += ["-dorescuefrom", str(order.rescue_from)] * bool(order.rescue_from) + order.dags
    if not all(word.replace("\t", "").splitlines() == [word] for word in arguments if word):
        raise Refusal("a file's name or an option has a tab or a line break in it; remove that")
    imports = [*_INHERITED.split(), *given.all("include_env"), *graph.imports]
    exports: dict[str, str] = {}
    for text in (*graph.exports, *given.all("insert_env")):
        delimiter = text[0] if text[:1] in tuple("|,:") else ";"
        exports |= words.environment(text.replace(delimiter, ";"))
    batch_name = literal(order.batch_name("")) + "$(Cluster)" * ("batch-name" not in given)
    lines = [
        f"# Filename: {order.file('condor.sub')}",
        f"# Generated by condor_submit_dag {' '.join(order.dags)} ",
        "universe    = scheduler",
        f"executable  = {literal(dagman)}",
        f"getenv      = {'true' if 'import_env' in given else ','.join(imports)}",
        f"output      = {literal(order.file('lib.out'))}",
        f"error       = {literal(order.file('lib.err'))}",
        f"log         = {literal(order.file('dagman.log'))}",
        f"batch_name  = {batch_name}",
        f"priority    = {order.priority}",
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
