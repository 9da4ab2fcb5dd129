"""qquota: shows how much of each resource quota is in use."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.dialects.gridengine import readings, resources
from spooler.dialects.gridengine.flags import gather, listed, with_help
from spooler.dialects.gridengine.quota_text import FILTERS
from spooler.dialects.options import Option, by_name
from spooler.model.needs import Needs
from spooler.schedule import quotas
from spooler.schedule.access import MatchKey
from spooler.schedule.limits import place_of

FLAGS = by_name(
    Option("-l", "resource_list", "only these resources"),
    Option("-u", "user_list...", "the quotas of these users' jobs, or with '*' everyone's"),
)
_HEADING = f"resource quota rule limit                filter\n{'-' * 80}\n"


@with_help(FLAGS)
async def qquota(call: Call) -> int:
    given, site = gather("qquota", FLAGS, call.arguments), call.state.site
    wanted = {resources.find_complex(site, name).name for name in listed(given.get("-l", ()))}
    sizes = {each.name for each in resources.complexes(site) if each.kind == "MEMORY"}
    lines = set()
    for key, place in _places(call, listed(given.get("-u", [call.user.name]))):
        names = dict(zip(FILTERS, quotas.names_for(key, place), strict=True))
        for quota in (*quotas.everywhere(key, place, site), *quotas.on_node(key, place, site)):
            used = call.scheduler.in_use(quota.tally)
            if not used or (wanted and quota.resource not in wanted):
                continue
            amounts = (
                readings.size(n, 3) if quota.resource in sizes else str(n)
                for n in (used, quota.total)
            )
            filters = (
                f"{name} {names[name] if scope.each else ','.join(scope.patterns)}"
                for name in FILTERS
                if (scope := getattr(quota.rule, name)).patterns
            )
            limit = f"{quota.resource}={'/'.join(amounts)}"
            lines.add(printable(f"{quota.label:18} {limit:20} {' '.join(filters) or '-'}") + "\n")
    call.out(_HEADING + "".join(sorted(lines)))
    return 0


def _places(call: Call, users: list[str]) -> Iterator[tuple[MatchKey, quotas.Place]]:
    """Where their jobs run, each kind of job once."""
    state, seen = call.state, set()
    for number, attempts in state.running.items():
        job = state.jobs[number]
        key = MatchKey(job.owner, job.group, Needs(project=job.spec.needs.project))
        for attempt in (
            attempts.values() if any(fnmatchcase(key.owner.name, u) for u in users) else ()
        ):
            held = attempt.elastic.grants.values() if attempt.elastic else ()
            for grant in [each.grant for each in held] or [attempt.grant]:
                for node in filter(None, map(state.nodes.get, grant.nodes or [state.site.master])):
                    found = key, place_of(quotas.Place(grant.queue, grant.environment), node)
                    if found not in seen:
                        seen.add(found)
                        yield found
