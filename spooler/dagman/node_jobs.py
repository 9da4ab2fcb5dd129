"""Makes the job of a node, from its submit file and its variables."""

import os
from contextlib import chdir
from dataclasses import replace as amended

from msgspec.structs import replace

from spooler import classad
from spooler.dagman.graph import DagNode
from spooler.dagman.node_state import Phase
from spooler.dagman.options import DEEP, DagOptions, DagPlan, read_options
from spooler.dagman.progress import Progress
from spooler.dagman.submit import literal, write_submit_file
from spooler.dialects.call import MAX_FILE
from spooler.dialects.condor.context import Context
from spooler.dialects.condor.submission import prepare_here
from spooler.model.job import JobSpec
from spooler.model.refusal import Refusal
from spooler.model.requests import NewJob

MAX_PARENTS = 200  # A node with more is not told their names.
_LABELS = ("DAGNodeName", "DAGParentNodeNames")


class NodeJobs:
    def __init__(
        self, options: DagOptions, plan: DagPlan, context: Context, dagman: str, job: int
    ) -> None:
        self._options, self._plan, self._context = options, plan, context
        self._dagman, self._job = dagman, job
        self._parents: list[list[list[int]]] = [[] for _ in plan.graph.nodes]
        for link in plan.graph.links:
            for child in link.children:
                self._parents[child].append(link.parents)
        log = os.path.join(os.fsdecode(context.directory), options.file("nodes.log"))
        self._common = [
            f"My.DAGManJobId = {job}",
            f"dagman_log = {literal(log)}",
            f"batch_name = {literal(options.batch_name(job))}",
            *["notification = never"] * ("suppress_notification" in options.line),
        ]

    def make(self, number: int, progress: Progress) -> NewJob:
        """Raises Refusal or OSError."""
        node, retry = self._plan.graph.nodes[number], progress.node_states[number].retry
        name, parents = literal(node.name), literal(self._parent_names(number))
        before = [
            f"JOB = {name}",
            f"NODE_NAME = {name}",
            f"RETRY = {retry}",
            f"DAG_STATUS = {progress.status:d}",
            f"FAILED_COUNT = {progress.counts[Phase.FAILED]}",
            f"DAGManJobId = {self._job}",
            f"DAG_PARENT_NAMES = {parents}",
        ]
        after = [
            *self._common,
            f"My.DAGNodeName = {_quote(name)}",
            f"My.DAGParentNodeNames = {_quote(parents)}",
            f"submit_event_notes = DAG Node: {name}",
        ]
        if priority := node.priority + self._options.priority:
            before.append(f"priority = {priority}")
        for key, variable in node.variables.items():
            appended = variable.appended
            lines = after if appended or (appended is None and self._appends) else before
            lines.append(f"{key} = {variable.value}")
        context = self._context
        if node.directory:
            folder = os.path.join(context.directory, os.fsencode(node.directory))
            context = amended(context, directory=folder)
        text = self._text(node, context, retry)
        prepared = prepare_here(
            text, amended(context, source=node.file, before=before, after=after)
        )
        return NewJob(_unlabelled(prepared.spec), prepared.payload, anew=True)

    @property
    def _appends(self) -> bool:
        return self._plan.settings.default_append_vars

    def _parent_names(self, number: int) -> str:
        links, nodes = self._parents[number], self._plan.graph.nodes
        if sum(map(len, links)) > MAX_PARENTS:
            return ""
        return ",".join(dict.fromkeys(nodes[parent].name for link in links for parent in link))

    def _text(self, node: DagNode, context: Context, retry: int) -> bytes:
        if node.text is not None:
            return os.fsencode(node.text)
        if node.is_dag:
            return self._sub_dag(node, context, retry)
        with open(os.path.join(node.directory, node.file), "rb") as file:
            text = file.read(MAX_FILE + 1)
        if len(text) > MAX_FILE:
            raise Refusal(f"{node.file} is over {MAX_FILE >> 20} MB; is it a submit file?")
        return text

    def _sub_dag(self, node: DagNode, context: Context, retry: int) -> bytes:
        inherited = (*DEEP, "force") if not retry and not self._plan.rescue else DEEP
        arguments = [*self._options.words(inherited), "-update_submit", node.file]
        arguments += ["-priority", str(node.priority + self._options.priority)]
        arguments += ["-batch-name", self._options.batch_name(self._job)]
        with chdir(node.directory or "."):
            return write_submit_file(read_options(arguments), context, self._dagman)[1]


def _quote(text: str) -> str:
    return classad.unparse(text, literal_backslash=True)


def _unlabelled(spec: JobSpec) -> JobSpec:
    """Nodes that differ only in labels that nothing reads can wait as one shape."""
    needs = spec.needs
    kept = tuple(pair for pair in needs.attributes if pair[0] not in _LABELS)
    readers = repr((needs.requirements, needs.rank, kept, spec.job_rules)).lower()
    if any(label.lower() in readers for label in _LABELS):
        return spec
    return replace(spec, needs=replace(needs, attributes=kept))
