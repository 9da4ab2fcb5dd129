"""The command that mounts a view: sshfs, with no cache of its own, beneath the lens."""

import subprocess
from functools import cache

_OPTIONS = (
    "passive,modules=lens,dir_cache=no,attr_timeout=0,entry_timeout=0,negative_timeout=0,"
    "delay_connect,no_check_root,max_read=65536,max_write=65536"
)
_ANY_LINK = "no_contain_symlinks"  # Versions without the option follow any link already.


@cache
def command(program: str) -> tuple[str, ...]:
    """It talks SFTP on its standard input and output, and has the FUSE device as descriptor 3."""
    usage = subprocess.run([program, "-h"], capture_output=True, stdin=subprocess.DEVNULL).stdout
    options = f"{_OPTIONS},{_ANY_LINK}" if _ANY_LINK.encode() in usage else _OPTIONS
    return program, "-f", "-o", options, "master:/", "/dev/fd/3"
