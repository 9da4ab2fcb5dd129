"""The schedulers on which pilots can run, and how their commands are told from ours."""

import glob
import os
import re
from collections.abc import Mapping

from spooler.model.pilot import SiteAccess
from spooler.model.refusal import Refusal
from spooler.provision.gridengine import GRID_ENGINE
from spooler.provision.site_scheduler import SiteScheduler
from spooler.provision.slurm import SLURM

SCHEDULERS = {"slurm": SLURM, "gridengine": GRID_ENGINE}

_OUR_CLIENT = b"/spooler/native/bin/client"  # Of any install.
_OF_THIS_HOST = r"BPSPOOL_.*|CUDA_VISIBLE_DEVICES|TMPDIR|TMP"


def scheduler_named(name: str) -> SiteScheduler:
    if name not in SCHEDULERS:
        raise Refusal(f"pilots cannot run on {name!r}; choose {' or '.join(SCHEDULERS)}")
    return SCHEDULERS[name]


def find_access(
    scheduler: SiteScheduler, environment: Mapping[bytes, bytes], directory: bytes
) -> SiteAccess:
    """Folders with our commands go last on the PATH, since a site's may be wrappers of others."""
    path = environment.get(b"PATH", os.defpath.encode()).split(b":")
    folders = [os.path.join(directory, folder) for folder in path]
    folders.sort(key=lambda folder: _is_ours(os.path.join(folder, b"qsub")))
    searched = list(folders)
    if _is_ours(os.path.join(environment.get(b"SGE_ROOT", b"/"), b"qsub")):  # `bpspool shell`'s.
        environment = {k: v for k, v in environment.items() if k not in (b"SGE_ROOT", b"SGE_CELL")}
    if root := environment.get(b"SGE_ROOT"):
        searched += sorted(glob.glob(glob.escape(root) + b"/bin/*"))
    names = (scheduler.submit, scheduler.query, scheduler.cancel)
    programs = {name: _find(scheduler, name, searched) for name in names}
    foreign = re.compile(f"{_OF_THIS_HOST}|{scheduler.foreign}".encode())
    kept = {name: value for name, value in environment.items() if not foreign.fullmatch(name)}
    return SiteAccess(programs, kept | {b"PATH": b":".join(folders)}, directory)


def _find(scheduler: SiteScheduler, name: str, folders: list[bytes]) -> bytes:
    for folder in folders:
        program = os.path.join(folder, name.encode())
        if os.path.isfile(program) and os.access(program, os.X_OK) and not _is_ours(program):
            return program
    raise Refusal(
        f"{scheduler.title}'s own {name} is not on PATH; give this command on a login node, "
        "after any `module load` that the site needs"
    )


def _is_ours(program: bytes) -> bool:
    return os.path.realpath(program).endswith(_OUR_CLIENT)
