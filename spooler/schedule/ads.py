"""The ClassAds that stand for nodes and jobs in a match."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec.structs import replace

from spooler.classad import Ad, ClassAdError, Expression, parse, references
from spooler.model.description import traits as traits_described
from spooler.model.needs import Needs
from spooler.model.node import Node, grid_engine_arch
from spooler.model.policy import Policy
from spooler.model.refusal import Refusal
from spooler.schedule.access import MatchKey

_SYSTEMS = {"rhel": "RedHat", "centos": "CentOS", "almalinux": "AlmaLinux"}  # HTCondor's names.
MEGABYTE = 2**20
INDIVIDUAL = frozenset({"machine", "name", "loadavg"})  # These differ between nodes of one kind.
CHANGING = frozenset({"loadavg", "currenttime"})


def check_policy(policy: Policy) -> None:
    for pattern, traits in policy.nodes.items():
        for key, text in (("requirements", traits.requirements), ("rank", traits.rank)):
            try:
                parse(text or "true")
            except ClassAdError as error:
                raise Refusal(f'policy.nodes."{pattern}".{key}: {error}') from None


def expression(text: str) -> Expression:
    """Text that does not parse matches nothing; it was for the submit command to refuse it."""
    try:
        return parse(text)
    except ClassAdError:
        return parse("error")


@lru_cache(maxsize=4096)
def names_in(text: str) -> frozenset[str]:
    """The attributes that an expression may read. With eval() there is no telling."""
    if not text:
        return frozenset()
    unknown = INDIVIDUAL | CHANGING | {"*"} if "eval" in text.lower() else frozenset()
    return references(expression(text)) | unknown


def megabytes(size: int) -> int:
    return -(-size // MEGABYTE)


def named_by(name: str, patterns: Iterable[str]) -> bool:
    """Host names match in any case, and with or without their domain. "|" parts alternatives."""
    name = name.lower()
    short = name.partition(".")[0]
    for plain, shortened, globs in map(_alternatives, patterns):
        if name in plain or short in plain or name in shortened:
            return True
        if any(fnmatchcase(name, each) or fnmatchcase(short, each) for each in globs):
            return True
    return False


@lru_cache(maxsize=16384)
def _alternatives(pattern: str) -> tuple[frozenset[str], frozenset[str], tuple[str, ...]]:
    """The plain names, the same without their domains, and the rest. A group may have thousands."""
    words = pattern.lower().split("|")
    globs = tuple(word for word in words if not set(word).isdisjoint("*?["))
    plain = frozenset(words).difference(globs)
    return plain, frozenset(word.partition(".")[0] for word in plain), globs


def pools_of(node: Node, policy: Policy) -> tuple[str, ...]:
    return tuple(name for name, pool in policy.pools.items() if named_by(node.name, pool.nodes))


def traits_of(node: Node, policy: Policy) -> tuple[str, ...]:
    return tuple(pattern for pattern in policy.nodes if named_by(node.name, (pattern,)))


def requirements_of(node: Node, policy: Policy) -> str:
    texts = (policy.nodes[pattern].requirements for pattern in reversed(traits_of(node, policy)))
    return next(filter(None, texts), "")


def memory_of(node: Node, policy: Policy) -> int:
    """The bytes that jobs may share there: what an admin says, or else all that it has."""
    for pattern in reversed(traits_of(node, policy)):
        if (stated := policy.nodes[pattern].memory) is not None:
            return stated * MEGABYTE
    return machine.memory if (machine := node.machine) else 0


def node_ad(node: Node, policy: Policy) -> Ad:
    attributes: dict[str, object] = {"Machine": node.name, "Name": node.name, "OpSys": "LINUX"}
    if machine := node.machine:
        system = _SYSTEMS.get(machine.system, machine.system.capitalize())
        attributes |= {
            "OpSysName": system,
            "OpSysMajorVer": machine.system_version,
            "OpSysAndVer": f"{system}{machine.system_version}",
            "Disk": machine.disk >> 10,
            "HasFileTransfer": True,
            "Arch": machine.architecture.upper(),
            "GridEngineArch": grid_engine_arch(machine.architecture),
            "Cpus": machine.cpus,
            "Slots": node.slots,
            "Gpus": machine.gpus,
            "GpuModel": machine.gpu_model or None,
            "Memory": memory_of(node, policy) // MEGABYTE,
            "LoadAvg": float(node.heartbeat.load),
        }
    if not node.hello:  # What no admin has described is not known.
        attributes = {name: value for name, value in attributes.items() if value and value != "lx-"}
        attributes.pop("OpSysAndVer", None)
        attributes |= {"Gpus": machine.gpus} if machine else {}
    attributes["Pools"] = pools_of(node, policy)
    for pattern in traits_of(node, policy):
        traits = policy.nodes[pattern]
        attributes |= traits.attributes
        if traits.requirements:
            attributes["Requirements"] = expression(traits.requirements)
        if traits.rank:
            attributes["Rank"] = expression(traits.rank)
    return Ad(attributes | traits_described(node.description or ()))


@lru_cache(maxsize=4096)
def relevant_needs(needs: Needs, read_by_nodes: frozenset[str]) -> Needs:
    """Without the attributes that no expression reads, so that more jobs share a shape."""
    read = names_in(needs.requirements) | names_in(needs.rank) | read_by_nodes
    while "*" not in read:
        kept = tuple(item for item in needs.attributes if item[0].lower() in read)
        wider = read.union(*(names_in(text) for _, text in kept))
        if wider == read:
            return replace(needs, attributes=kept)
        read = wider
    return needs


def job_ad(key: MatchKey) -> Ad:
    needs = key.needs
    # What the scheduler knows comes last, so that no job can pass for another user's.
    known = {
        "Owner": key.owner.name,
        "Group": key.group,
        "Project": needs.project,
        "RequestSlots": needs.min_slots,
        "RunTime": needs.run_time or None,
    }
    defaults = {
        "RequestCpus": needs.per_node or needs.min_slots,
        "RequestMemory": megabytes(needs.memory * (needs.per_node or needs.min_slots)),
        "RequestGpus": needs.gpus,
    }
    taken = {name.lower() for name in known}
    own = {name: expression(text) for name, text in needs.attributes if name.lower() not in taken}
    return Ad({**defaults, **own, **known})
