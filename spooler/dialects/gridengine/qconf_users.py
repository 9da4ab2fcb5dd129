"""The options of qconf that put users on access lists, and take them off."""

from msgspec.structs import replace

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.dialects.gridengine.definition_values import NAME
from spooler.dialects.gridengine.flags import failure, listed
from spooler.dialects.gridengine.qconf_changes import apply, require_manager
from spooler.model.site import AccessList


async def add_users(call: Call, users: str, lists: str) -> int:
    require_manager(call, "operator")
    status = 0
    for name in map(NAME.read, listed([lists])):
        for user in listed([printable(users)]):
            access = call.state.site.access_lists.get(name, AccessList(name))
            if user in access.entries:
                call.err(f'"{user}" is already in access list "{name}"\n')
                status = 1
            else:
                apply(call, replace(access, entries=(*access.entries, user)))
                call.err(f'added "{user}" to access list "{name}"\n')
    return status


async def delete_users(call: Call, users: str, lists: str) -> int:
    require_manager(call, "operator")
    status = 0
    for name in listed([lists]):
        if name not in call.state.site.access_lists:
            raise failure(f'access list "{name}" doesn\'t exist')
        for user in listed([printable(users)]):
            access = call.state.site.access_lists[name]
            if user in access.entries:
                rest = tuple(entry for entry in access.entries if entry != user)
                apply(call, replace(access, entries=rest))
                call.err(f'deleted user "{user}" from access list "{name}"\n')
            else:
                call.err(f'user "{user}" is not in access list "{name}"\n')
                status = 1
    return status
