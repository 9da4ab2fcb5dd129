"""qselect: names the queue instances that pass some tests."""

from spooler.dialects.call import Call
from spooler.dialects.gridengine.flags import gather, with_help
from spooler.dialects.gridengine.instances import FILTERS, QueueFilter


@with_help(FILTERS)
async def qselect(call: Call) -> int:
    instances = QueueFilter.of(gather("qselect", FILTERS, call.arguments)).select(call)
    call.out("".join(f"{instance.name}\n" for instance in instances))
    return 0 if instances else 1
