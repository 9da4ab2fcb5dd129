"""condor_userprio: shows fair share as HTCondor's priorities, where a lower one goes first."""

from spooler.classad import Ad
from spooler.dialects.call import Call
from spooler.dialects.condor import ad_text, options
from spooler.dialects.condor.columns import date
from spooler.dialects.condor.errors import reporting
from spooler.dialects.condor.selection import Selection
from spooler.dialects.options import Option
from spooler.model.history import Search
from spooler.model.refusal import Refusal

USUAL_FACTOR = 1000
LEAST_PRIORITY = 0.5
OPTIONS = (
    Option("all", "", "Print every column", shortest=3),
    Option("most", "", "Print the usual columns", shortest=2),
    Option("priority", "", "Print the priorities", shortest=2),
    Option("usage", "", "Print the usage", shortest=2),
    Option("allusers", "", "List everyone who has ever run a job", shortest=4),
    Option("activeusers", "", "List those with recent usage, as usual", shortest=3),
    Option("setfactor", "VALUE VALUE", "Refused: set the factor in bpspool.toml", shortest=4),
    *ad_text.OPTIONS,
)
# Each column's two lines of heading, its width, and its decimals.
_COLUMNS = {
    "Priority": ("Effective", "Priority", 12, 2),
    "RealPriority": ("Real", "Priority", 8, 2),
    "PriorityFactor": ("Priority", "Factor", 9, 2),
    "WeightedResourcesUsed": ("Wghted", "In Use", 6, 0),
    "Hours": ("Total Usage", "(wghted-hrs)", 12, 2),
}
_USAGE = ("WeightedResourcesUsed", "Hours")
_VIEWS = {
    "all": tuple(_COLUMNS),
    "priority": ("Priority", "RealPriority", "PriorityFactor"),
    "usage": _USAGE,
    "most": ("Priority", "PriorityFactor", *_USAGE),
}


@reporting
async def condor_userprio(call: Call) -> int:
    line, now = options.parse(call.arguments, OPTIONS), call.state.now
    if "setfactor" in line:
        raise Refusal("-setfactor is not supported; set the user's factor in bpspool.toml")
    selection = Selection((), line.all("constraint"), now)
    users = await _users(call, everyone="allusers" in line)
    named = {word.partition("@")[0] for word in line.operands}
    ads = {
        name: Ad({"Name": f"{name}@{call.state.site.master}", **figures})
        for name, figures in sorted(users.items(), key=lambda item: item[1]["Priority"])
        if name in named or not named
    }
    ads = {name: ad for name, ad in ads.items() if selection.accepts(ad)}
    if ad_text.is_wanted(line):
        await ad_text.write(call, line, ads.values())
        return 0
    shown = next((view for name, view in _VIEWS.items() if name in line), _VIEWS["most"])
    width = max([18, *(len(str(ad["Name"])) for ad in ads.values())])
    columns = [(name, *_COLUMNS[name]) for name in shown]

    def row(label: object, figures: dict[str, float]) -> str:
        cells = (f"{figures[n]:{w}.{d}f}" if n in figures else " " * w for n, _, _, w, d in columns)
        return " ".join([f"{label:{width}}", *cells])

    rule = " ".join("-" * each for each in (width, *(column[3] for column in columns)))
    sums = {name: sum(users[user][name] for user in ads) for name in _USAGE}
    lines = [
        f"Last Priority Update: {date(now)}",
        " ".join([" " * width, *(top.center(w) for _, top, _, w, _ in columns)]),
        " ".join(["User Name".ljust(width), *(low.center(w) for _, _, low, w, _ in columns)]),
        rule,
        *(row(ad["Name"], users[name]) for name, ad in ads.items()),
        rule,
        row(f"Number of users: {len(ads)}", sums),
    ]
    call.out("\n".join(lines) + "\n")
    return 0


async def _users(call: Call, everyone: bool) -> dict[str, dict[str, float]]:
    seconds: dict[str, float] = {}
    for totals in await call.history.totals(Search(), ("owner", "slots")):
        owner, slots = str(totals.key[0]), int(totals.key[1])
        seconds[owner] = seconds.get(owner, 0) + slots * totals.wall_seconds
    rows = {r.name: r for r in call.scheduler.shares(call.state.now) if r.kind == "user"}
    users = {}
    for name in {*rows, *(seconds if everyone else ())}:
        row = rows.get(name)
        real = max(row.usage if row else 0, LEAST_PRIORITY)
        factor = USUAL_FACTOR / (row.factor if row else 1)
        users[name] = {
            "Priority": real * factor,
            "RealPriority": real,
            "PriorityFactor": factor,
            "WeightedResourcesUsed": row.running if row else 0,
            "WeightedAccumulatedUsage": seconds.get(name, 0),
            "Hours": seconds.get(name, 0) / 3600,
        }
    return users
