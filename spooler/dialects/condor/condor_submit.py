"""condor_submit: submits the cluster that a submit file describes."""

import os
from collections.abc import Iterator

from nodeagent.protocol.text import printable
from spooler.classad import Ad
from spooler.dialects import pacing
from spooler.dialects.call import Call
from spooler.dialects.condor import attributes, options, transfer
from spooler.dialects.condor.ad_text import long_form
from spooler.dialects.condor.context import Context
from spooler.dialects.condor.description import Description
from spooler.dialects.condor.errors import reporting
from spooler.dialects.condor.files import ClientFiles
from spooler.dialects.condor.options import ParsedOptions
from spooler.dialects.condor.proc import Proc
from spooler.dialects.condor.submission import NothingQueued, Prepared, prepare
from spooler.dialects.options import Option
from spooler.dialects.script_text import missing_interpreter
from spooler.dialects.submitter import own_variables, requested_placement, user_rules
from spooler.dialects.suitability import why_never
from spooler.model.refusal import Refusal

MAX_DOTS = 1000
MAX_DRY_RUN = 10_000
OPTIONS = (
    Option("append", "VALUE", "Read this line before the queue statement"),
    Option("queue", "VALUE...", "Add this queue statement"),
    Option("batch-name", "VALUE", "Name the batch"),
    Option("file", "VALUE", "Read this submit file"),
    Option("terse", "", "Print the first and last ids alone"),
    Option("verbose", "", "Print each job's ad"),
    Option(
        "dry-run",
        "VALUE",
        "Write the ads to this file (- to print them), and submit nothing",
        shortest=3,
    ),
    Option("maxjobs", "VALUE", "Submit nothing if there would be more jobs than this", shortest=3),
    Option("unused", "", "Do not warn of unused lines"),
    Option("allow-crlf-script", "", "Accept an executable with Windows line ends", shortest=3),
    Option("single-cluster", "", "Make one cluster, as always", shortest=3),
    Option("factory", "", "Expand each job only when it is needed, as always", shortest=4),
    Option("disable", "", "Check no input or output file, as always", shortest=3),
)


async def context_of(call: Call, source: str, line: ParsedOptions | None = None) -> Context:
    if not call.directory:
        raise Refusal("the current directory is gone; change to another")
    line = line or ParsedOptions()
    named = [f"batch_name = {name}" for name in line.all("batch-name")]
    return Context(
        directory=call.directory,
        environment=own_variables(call),
        source=source,
        before=[word for word in line.operands if "=" in word],
        after=line.all("append") + named,
        umask=call.umask,
        rules=await user_rules(call),
        placement=requested_placement(call),
        commands=call.dialect,
        queue=" ".join(line.all("queue")) if "queue" in line else None,
    )


@reporting
async def condor_submit(call: Call) -> int:
    line = options.parse(call.arguments, OPTIONS)
    for given in list(line.options):
        if given.name == "append" and given.values[0].lower().split()[:1] == ["queue"]:
            line.options.remove(given)
            line.options.append(options.QualifiedOption("queue", (given.values[0].strip()[5:],)))
    source, text = await _submit_file(call, line)
    try:
        prepared = await prepare(text, await context_of(call, source, line), ClientFiles(call))
    except NothingQueued as nothing:
        call.out("" if "terse" in line else "Submitting job(s)\n")
        call.err(f"WARNING: {printable(str(nothing))}\n")
        return 0
    advice = await _vet(call, line, prepared)
    description, count = prepared.description, prepared.description.count
    if (destination := line.last("dry-run")) is not None:
        await _dry_run(call, description, destination)
        return 0
    job = call.submit(prepared.spec, prepared.payload)
    await call.logs_written()
    if "terse" in line:
        call.out(f"{job.id}.0 - {job.id}.{count - 1}\n")
    elif "verbose" in line or "-" in line.operands:
        call.out("Submitting job(s)\n")
        ads = enumerate(_ads(description, job.id, count))
        texts = (f"** Proc {job.id}.{number}:\n{ad}\n" for number, ad in ads)
        await pacing.write(call, texts, pacing.PARAGRAPHS)
    else:
        call.out(f"Submitting job(s){'.' * min(count, MAX_DOTS)}\n")
        call.out(f"{count} job(s) submitted to cluster {job.id}.\n")
    for warning in prepared.warnings if "unused" not in line else ():
        call.err(f"WARNING: {printable(warning)}\n")
    if obstacle := why_never(call, prepared.spec, call.user, call.group):
        advice.append(f"no known node can run some or all of cluster {job.id}: {obstacle}")
    for sentence in advice:
        call.hint(printable(sentence))
    return 0


async def _submit_file(call: Call, line: ParsedOptions) -> tuple[str, bytes]:
    names = line.all("file") + [word for word in line.operands if "=" not in word]
    if len(names) > 1:
        raise Refusal(f"{names[0]} and {names[1]} are two submit files; submit them one by one")
    if not names and "queue" in line:
        return "the command line", b""
    name = names[0] if names else "-"
    try:
        text = await call.read_file(None if name == "-" else os.fsencode(name))
    except OSError as error:
        raise Refusal(f"Failed to open command file ({name}) ({error.strerror})") from None
    return "standard input" if name == "-" else name, text


async def _vet(call: Call, line: ParsedOptions, prepared: Prepared) -> list[str]:
    """Refuses what cannot work here, and gives advice on what may not."""
    spec, first = prepared.spec, Proc(prepared.description, 0, 0)
    most, count = line.number("maxjobs"), prepared.description.count
    if most is not None and count > most:
        raise Refusal(f"the file has {count} jobs, and -maxjobs is {most}; raise that")
    for needs in (spec.needs, *(part.needs for part in spec.parts)):
        for name in dict(needs.consumables).keys() - call.state.site.consumables:
            raise Refusal(
                f'request_{name} or concurrency_limits asks for "{name}", which this cluster does '
                "not count; remove it, or have an admin add it to [policy.consumables]"
            )
    try:
        start = await call.read_part(os.fsencode(first.executable), 0)
    except OSError:
        start = b""
    if cause := missing_interpreter(first.executable, start):
        raise Refusal(f"{first.executable}: {cause}")
    is_dos = start.startswith(b"#!") and start.partition(b"\n")[0].endswith(b"\r")
    if is_dos and "allow-crlf-script" not in line:
        raise Refusal(f"{first.executable} has Windows line ends (CRLF); run dos2unix on it")
    folders = {os.path.dirname(first.path(name)): name for name in ("error", "output", "log")}
    return transfer.advice(first) + [
        f"the directory of its {name}, {folder}, does not exist; make it"
        for folder, name in folders.items()
        if folder not in ("", first.directory) and not await call.file_mode(os.fsencode(folder))
    ]


def _ads(description: Description, cluster: int, count: int) -> Iterator[str]:
    for number in range(count):
        given = attributes.everything(Proc(description, cluster, number))
        yield long_form(Ad({**given, "ClusterId": cluster, "ProcId": number}))


async def _dry_run(call: Call, description: Description, destination: str) -> None:
    texts: list[str] = []
    ads = _ads(description, 1, min(description.count, MAX_DRY_RUN))
    async for part in pacing.slices(call, ads, pacing.PARAGRAPHS):
        texts += ("".join(x.replace(" = ", "=", 1) for x in ad.splitlines(True)) for ad in part)
    call.out("Dry-Run job(s)\n")
    if destination == "-":
        call.out("\n".join(texts))
    else:
        try:
            await call.write_file(os.fsencode(destination), "\n".join(texts).encode())
        except OSError as error:
            raise Refusal(f"cannot write {destination}: {error.strerror}; name another") from None
    call.out(f"{description.count} job(s) dry-run to cluster 1.\n")
