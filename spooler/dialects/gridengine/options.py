"""The options of qsub and its kin, as one table, and the order that they build up."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from spooler.dialects.gridengine import values
from spooler.dialects.gridengine.errors import BAD_VALUE, Rejection, UsageError
from spooler.dialects.gridengine.request import Request
from spooler.dialects.options import Option


@dataclass(slots=True)
class Order:
    """A request, and the options that matter only while the command runs."""

    request: Request = field(default_factory=Request)
    variables: dict[str, str | None] = field(default_factory=dict)  # None takes the caller's.
    prefix: str = "#$"
    validation: str = "n"
    holds: str = ""  # Letters of qalter's -h.
    users: tuple[str, ...] = ()
    terminal: bool | None = None
    held: bool = False
    soft: bool = False
    sync: bool = False
    terse: bool = False
    verify: bool = False
    verbose: bool = False
    inherit: bool = False
    no_input: bool = False
    help: bool = False


Effect = Callable[..., None]  # Takes the order, the option's name, and its values.


@dataclass(frozen=True, kw_only=True)
class SubmitOption(Option):
    commands: tuple[str, ...]
    effect: Effect

    @property
    def count(self) -> int:
        """Brackets and dots are part of a value's own form here, as in NAME=VALUE,..."""
        return len(self.values.split())


def _row(
    name: str, values: str, commands: tuple[str, ...], effect: Effect, meaning: str = ""
) -> SubmitOption:
    """One that is only ever refused has no meaning to show."""
    return SubmitOption(name, values, meaning, commands=commands, effect=effect)


class Choice(NamedTuple):
    """One use of an option."""

    option: SubmitOption
    given: tuple[str, ...]
    place: str = ""  # FILE:LINE, unless it is from the command line.

    def apply(self, order: Order) -> None:
        self.option.effect(order, self.option.name, *self.given)


def _store(attribute: str, read: Callable[..., object]) -> Effect:
    """Sets an attribute of the request, or failing that of the order, to `read(option, *given)`."""
    of_request = attribute in Request.__struct_fields__

    def effect(order: Order, option: str, *given: str) -> None:
        setattr(order.request if of_request else order, attribute, read(option, *given))

    return effect


def _flag(attribute: str, value: object = True) -> Effect:
    return _store(attribute, lambda option: value)


def _switch(attribute: str) -> Effect:
    return _store(attribute, values.yes_or_no)


def _value(attribute: str, read: Callable[[str], object] = str) -> Effect:
    return _store(attribute, lambda option, text: read(text))


def _filled(attribute: str, kind: str, read: Callable[[str], object] = str) -> Effect:
    def checked(option: str, text: str) -> object:
        if not (value := read(text)):
            raise values.wrong_list(kind, option, text)
        return value

    return _store(attribute, checked)


def _refused(cure: str, harmless: Callable[[str], bool] = lambda text: False) -> Effect:
    """`harmless` tells the values that ask only for what happens anyway."""

    def effect(order: Order, option: str, text: str) -> None:
        if not harmless(text):
            raise UsageError(f'"{option} {text}" is not supported: {cure}', 1)

    return effect


def _rejected(problem: str, cure: str) -> Effect:
    """For an option that names something of which this cluster never has any."""

    def effect(order: Order, option: str, text: str) -> None:
        raise Rejection(problem.format(text), f"{option} is not supported: {cure}")

    return effect


def _says_no(text: str) -> bool:
    return text in ("n", "no", "0")


def _is_linear(text: str) -> bool:
    return text.removeprefix("set ").startswith("linear") and "," not in text


def _name(order: Order, option: str, text: str) -> None:
    if not text:
        raise Rejection("job rejected cause there is no job_name in the request")
    order.request.name = text


def _resources(order: Order, option: str, text: str) -> None:
    if order.soft:
        order.request.soft_resources += values.resource_list(text)
    else:
        order.request.hard_resources += values.resource_list(text)


def _queues(order: Order, option: str, text: str) -> None:
    if order.soft:
        order.request.soft_queues = _union(order.request.soft_queues, values.items(text))
    else:
        order.request.hard_queues = _union(order.request.hard_queues, values.items(text))


def _predecessors(order: Order, option: str, text: str) -> None:
    jobs = [job.strip() for job in text.split(",") if job.strip()]
    if not jobs:
        raise values.wrong_list("jid_hold", option, text)
    attribute = option.removeprefix("-")
    setattr(order.request, attribute, _union(getattr(order.request, attribute), jobs))


def _union(earlier: Iterable[str], later: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*earlier, *later)))


def _parallel(order: Order, option: str, name: str, slots: str) -> None:
    order.request.environment, order.request.slots = name, values.slot_range(slots)


def _variables(order: Order, option: str, text: str) -> None:
    if not (assigned := values.assignments(text)):
        problem = f'Wrong variable list format -v "{text}" or environment variable not set'
        raise UsageError(problem, BAD_VALUE)
    order.variables.update(assigned)
    order.request.variables = tuple(order.variables)


def _context(order: Order, option: str, text: str) -> None:
    if not (assigned := values.assignments(text)):
        raise values.wrong_list("context", option, text)
    context = {} if option == "-sc" else dict(order.request.context)
    for name, value in assigned:
        if option == "-dc":
            context.pop(name, None)
        else:
            context[name] = value or ""
    order.request.context = tuple(context.items())


def _mail_options(order: Order, option: str, text: str) -> None:
    letters = text.replace(",", "")
    if not letters or letters.strip("abesn"):
        raise values.wrong_list("mail options", option, text)
    wanted = letters if "n" in letters else order.request.mail_options + letters
    order.request.mail_options = (
        "n" if "n" in letters else "".join(x for x in "abes" if x in wanted)
    )


def _validation(option: str, text: str) -> str:
    if text not in ("e", "w", "n", "p", "v"):
        raise values.bad_argument(option, text, "e, w, n, p or v")
    return text


def _holds(text: str) -> str:
    if not text or text.strip("usonUSO,"):
        problem = f'qalter: Unknown hold list "{text}" specified to -h option'
        raise UsageError(problem, BAD_VALUE, named=False)
    return text.replace(",", "")


def _left_to_the_reader(order: Order, option: str, *given: str) -> None:
    """-@ and -clear act on the list of choices, not on the order."""


_SUB, _RSH, _ALTER = ("qsub",), ("qrsh",), ("qalter",)
_BATCH = ("qsub", "qalter")
_NEW = ("qsub", "qrsh", "qlogin")
_ALL = (*_NEW, "qalter")
_HOLD = ("qalter", "qhold", "qrls")
_EVERY = (*_ALL, "qhold", "qrls", "qresub")
_YN = "y|n"

# fmt: off
_OPTIONS = (
    _row("-@", "FILE", _ALL, _left_to_the_reader, "read options from a file"),
    _row("-A", "ACCOUNT", _ALL, _value("account"), "the account in qacct's record"),
    _row("-a", "[[CC]YY]MMDDhhmm[.SS]", _BATCH, _value("start_time", values.date_time),
         "start no sooner than this"),
    _row("-ac", "NAME=VALUE,...", _ALL, _context, "add notes that qstat -j shows"),
    _row("-b", _YN, _SUB + _RSH, _switch("binary"), "run a command, not a copy of a script"),
    _row("-binding", "linear:N", _ALL,
         _refused("a job runs on its own slots' CPUs; ask for them with -pe smp N", _is_linear),
         "run on the CPUs of the job's slots, as every job does"),
    _row("-C", "PREFIX", _SUB + _RSH, _value("prefix"), "what starts a directive: #$"),
    _row("-clear", "", _NEW, _left_to_the_reader, "forget the options so far"),
    _row("-cwd", "", _ALL, _flag("directory", os.curdir), "run in this directory"),
    _row("-dc", "NAME,...", _ALL, _context, "remove notes"),
    _row("-e", "PATH", _BATCH + _RSH, _filled("stderr", "stderr path"), "standard error"),
    _row("-h", "", _SUB + _RSH, _flag("held"), "hold the job until qrls"),
    _row("-h", "LETTERS", (*_HOLD, "qresub"), _value("holds", _holds),
         "holds: u user, o operator, s system; qalter lifts them with U, O, S, or n for all"),
    _row("-hard", "", _ALL, _flag("soft", False), "the -l and -q that follow must be met"),
    _row("-help", "", _EVERY, _flag("help"), "print this"),
    _row("-hold_jid", "JOB,...", _ALL, _predecessors, "wait until these jobs have ended"),
    _row("-hold_tree", "JOB,...", ("qsub",), _predecessors,
         "wait for these jobs and all that they submit"),
    _row("-hold_jid_ad", "JOB,...", _BATCH, _predecessors,
         "each task waits for the same task of these arrays"),
    _row("-i", "PATH", _BATCH, _filled("stdin", "stdin path"), "standard input"),
    _row("-inherit", "", _RSH, _flag("inherit"), "HOST COMMAND: run inside this job's grant"),
    _row("-j", _YN, _BATCH + _RSH, _switch("merge"), "send standard error to standard output"),
    _row("-l", "NAME=VALUE,...", _ALL, _resources, "resources; qconf -sc lists them"),
    _row("-M", "ADDRESS,...", _ALL, _filled("mail_list", "mail", values.items),
         "who gets mail"),
    _row("-m", "LETTERS", _ALL, _mail_options,
         "mail at: b begin, e end, a abort, s suspension, n never"),
    _row("-N", "NAME", _ALL, _name, "the job's name"),
    _row("-noshell", "", _RSH, _flag("through_shell", False), "run the command with no shell"),
    _row("-nostdin", "", _RSH, _flag("no_input"), "give the command no input"),
    _row("-notify", "", _ALL, _flag("notify"), "send USR2 before a kill, USR1 before a stop"),
    _row("-now", _YN, _NEW, _switch("immediate"), "start at once or not at all"),
    _row("-o", "PATH", _BATCH + _RSH, _filled("stdout", "stdout path"), "standard output"),
    _row("-P", "PROJECT", _ALL, _value("project"), "the job's project"),
    _row("-p", "PRIORITY", _ALL, _value("priority", values.priority), "-1023 to 1024"),
    _row("-pe", "NAME N[-M]", _ALL, _parallel, "slots in a parallel environment"),
    _row("-pty", _YN, ("qrsh", "qlogin"), _switch("terminal"), "give the command a terminal"),
    _row("-q", "QUEUE[@HOST],...", _ALL, _queues, "run in one of these queues"),
    _row("-R", _YN, _ALL, _switch("reserve"), "reserve slots, as every wide job does"),
    _row("-r", _YN, _BATCH, _switch("rerunnable"), "run it again if its node is lost"),
    _row("-S", "PATH", _BATCH, _filled("interpreter", "shell"), "the script's interpreter"),
    _row("-sc", "NAME=VALUE,...", _ALL, _context, "replace all notes"),
    _row("-shell", _YN, _SUB, _switch("through_shell"), "with -b y, run through a shell"),
    _row("-soft", "", _ALL, _flag("soft"), "the -l and -q that follow are preferences"),
    _row("-sync", _YN, _SUB, _switch("sync"), "wait for the job, and exit as it does"),
    _row("-t", "N[-M[:STEP]]", _SUB, _value("tasks", values.task_range), "an array of tasks"),
    _row("-tc", "N", _BATCH, _value("max_running", values.concurrency),
         "run this many tasks at a time at most"),
    _row("-terse", "", _SUB, _flag("terse"), "print only the job's id"),
    _row("-u", "USER,...", _HOLD, _value("users", values.items), "all jobs of these users"),
    _row("-V", "", _ALL, _flag("all_variables"), "pass on the whole environment"),
    _row("-v", "NAME[=VALUE],...", _ALL, _variables, "pass on these variables"),
    _row("-verbose", "", ("qrsh", "qlogin"), _flag("verbose"), "say what is going on"),
    _row("-verify", "", _ALL, _flag("verify"), "print the job, and change nothing"),
    _row("-w", "e|w|n|p|v", _ALL, _store("validation", _validation),
         "if no node could run it: e refuse, w warn; p and v only check"),
    _row("-wd", "DIRECTORY", _ALL, _filled("directory", "directory"), "run there"),

    _row("-ar", "ID", _ALL,
         _rejected("the advance reservation id {} is invalid", "set a start time with -a")),
    _row("-c", "WHEN", _BATCH, _refused("jobs are not checkpointed; use -r y", _says_no)),
    _row("-ckpt", "NAME", _BATCH,
         _rejected('job rejected: the requested checkpointing environment "{}" does not exist',
                     "jobs are not checkpointed; use -r y")),
    _row("-display", "DISPLAY", ("qrsh", "qlogin"), _refused("use -v DISPLAY=...")),
    _row("-dl", "TIME", _BATCH, _refused("there are no deadlines; order jobs with -p")),
    _row("-he", _YN, _ALL, _refused("it belongs to advance reservations", _says_no)),
    _row("-js", "SHARE", _ALL, _refused("order your own jobs with -p", _says_no)),
    _row("-jsv", "SCRIPT", _NEW, _refused("run the check before you submit")),
    _row("-masterq", "QUEUE", _ALL, _refused("a job's script runs on the master; use -q")),
    _row("-ot", "TICKETS", _ALTER, _refused("there are no tickets; use -p", _says_no)),
    _row("-pty", _YN, _SUB, _refused("use qrsh -pty y for a terminal", _says_no)),
)
# fmt: on

OPTIONS = {
    command: {option.name: option for option in _OPTIONS if command in option.commands}
    for command in _EVERY
}
ANY_COMMAND = {option.name: option for option in _OPTIONS}


def usage(command: str, operands: str) -> str:
    rows = (
        f"   {f'[{option.name} {option.values}'.rstrip() + ']':<32} {option.meaning}\n"
        for option in OPTIONS[command].values()
        if option.meaning
    )
    return f"{VERSION}\nusage: {command} [options] {operands}".rstrip() + "\n" + "".join(rows)


VERSION = "SGE 8.1.9"  # Clients tell which scheduler they have by the first line of -help.
