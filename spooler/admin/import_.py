"""`bpspool import`: makes our configuration from that of another scheduler."""

import os
import re
import subprocess
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from nodeagent.protocol.text import printable
from spooler.daemon import configuration
from spooler.home import CLIENT, Home
from spooler.model.refusal import Refusal
from spooler.provision.gridengine_site import SiteImport

QCONF_SECONDS = 120
SETTINGS = "bpspool.toml"
NAMED_HOSTS = 8

import_ = typer.Typer(help="Make the configuration from another scheduler's.", no_args_is_help=True)


@import_.command()
def gridengine(
    to: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="By default where bpspool.toml belongs.")
    ] = None,
    qconf: Annotated[
        Path | None, typer.Option(metavar="PATH", help="By default the first on PATH but ours.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
) -> None:
    """Write the configuration from a running Grid Engine.

    It reads the site through its qconf, and lists what cannot be carried over.
    """
    folder = to or Home.find().configuration.parent
    site = SiteImport(partial(_ask, qconf or _their_qconf()))
    if root := os.environ.get("SGE_ROOT"):
        requests = Path(root, os.environ.get("SGE_CELL") or "default", "common/sge_request")
        if requests.exists():
            site.take_request_file(requests.read_bytes(), str(requests))
    else:
        site.left_out.append("any sge_request of the cell, since SGE_ROOT is not set")
    with tempfile.TemporaryDirectory(prefix="bpspool-import-") as trial:
        _write(Path(trial), site.files)
        configuration.load(Path(trial, SETTINGS), "")
    differing = [name for name, text in site.files.items() if _differs(folder / name, text)]
    if SETTINGS in differing:  # It has the admin's own settings, such as where to listen.
        differing.remove(SETTINGS)
        site.files[f"{SETTINGS}.imported"] = site.files.pop(SETTINGS)
        site.left_out.append(f"the settings in {SETTINGS}.imported; add them to your {SETTINGS}")
    if differing and not force:
        raise Refusal(
            f"{folder / differing[0]} exists, and differs from the site's; "
            "replace it with --force, or choose another folder with --to"
        )
    _write(folder, site.files)
    _report(folder, site)


def _their_qconf() -> Path:
    places = [Path(each, "qconf") for each in os.get_exec_path()]
    places += Path(os.environ.get("SGE_ROOT") or "/opt/sge").glob("bin/*/qconf")
    for path in places:
        if os.access(path, os.X_OK) and path.resolve().name != CLIENT.name:
            return path
    raise Refusal("Grid Engine's qconf is not on PATH; source its settings.sh, or give --qconf")


def _ask(qconf: Path, *options: str) -> bytes:
    command = f"{qconf} {' '.join(options)}"
    try:
        answer = subprocess.run(
            [qconf.absolute(), *options],
            env=os.environ | {"SGE_SINGLE_LINE": "1", "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=QCONF_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Refusal(f"`{command}` gave no answer; check that sge_qmaster runs") from None
    said = " ".join((answer.stderr or answer.stdout).decode(errors="replace").split())
    if re.fullmatch(r"no .* (defined|element)", said):
        return b""
    if answer.returncode:
        said = said or f"status {answer.returncode}"
        raise Refusal(
            f"`{command}` failed: {said[:300]}; run this on one of the site's admin hosts"
        )
    return answer.stdout


def _differs(path: Path, text: str) -> bool:
    return path.exists() and path.read_bytes() != os.fsencode(text)


def _write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(text))


def _report(folder: Path, site: SiteImport) -> None:
    counts = Counter(name.partition("/")[0] + "/" * ("/" in name) for name in sorted(site.files))
    written = (f"{name} ({n})" if name.endswith("/") else name for name, n in counts.items())
    lines = [f"Wrote to {folder}: {', '.join(written)}"]
    if site.left_out:
        lines += ["Not carried over:", *(f"  {each}" for each in dict.fromkeys(site.left_out))]
    hosts = " ".join(site.hosts[:NAMED_HOSTS]) + " ..." * (len(site.hosts) > NAMED_HOSTS)
    lines.append(
        "Jobs and accounts stay with Grid Engine. Next, run `bpspool up` or `bpspool reload`."
    )
    lines += [f"Then give each execution host an agent: `bpspool node add {hosts}`"] * bool(hosts)
    print("\n".join(map(printable, lines)))
