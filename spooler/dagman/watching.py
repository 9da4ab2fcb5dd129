"""Reads a DAG's progress from its journal, for whoever watches it."""

from spooler.api import Client, Error, JobInfo
from spooler.dagman.dag_journal import DagJournal
from spooler.dagman.node_state import NodeState, Phase
from spooler.model.refusal import Refusal

_OUTPUT = ".lib.out"


class NotADag(Refusal):
    pass


class DagWatcher:
    def __init__(self, client: Client, job: int) -> None:
        try:
            output = str(client.outputs(job)[0])
        except Error as error:
            raise NotADag(str(error)) from None
        if not output.endswith(_OUTPUT):
            raise NotADag(f"job {job} is not a DAG; give the number that condor_submit_dag printed")
        self._journal = DagJournal(output.removesuffix(_OUTPUT) + ".journal")

    def read(self, info: JobInfo) -> tuple[list[NodeState], list[tuple[list[int], list[int]]]]:
        """Each node's state, and the links between parents and children."""
        journal = self._journal
        if journal.outline and journal.outline.job != info.id:
            journal.forget()
        journal.catch_up()
        outline = journal.outline
        if outline is None or outline.job != info.id:
            if info.ended:
                cause = "is missing" if outline is None else f"is now job {outline.job}'s"
                raise Refusal(
                    f"{journal.path} {cause}; the .dagman.out file tells of job {info.id}"
                )
            return [], []
        node_states = [journal.node_states.get(name) or NodeState(name) for name in outline.names]
        for node in outline.done:
            node_states[node] = NodeState(outline.names[node], Phase.DONE)
        return node_states, outline.links
