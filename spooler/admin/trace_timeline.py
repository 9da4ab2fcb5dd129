"""A trace as one self-contained web page: a timeline with a lane for each slot."""

import heapq
import html
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from nodeagent.protocol.text import printable
from nodeagent.protocol.trace import Program, Trace
from spooler.admin.trace_table import command, duration, outcome, size, summary
from spooler.web.lanes import Bar, lanes_of

MAX_BARS = 20_000
ROW_PIXELS = 20
COLOURS = ("#2f6fb3", "#b85c00", "#2b8043", "#7d54b0", "#0b7f86", "#a8467f", "#77701a", "#85553c")
OTHER_MOVED, STAYED = "#4d5b73", "#757b85"

_STYLE = """
:root { color-scheme: light dark; font: 14px system-ui, sans-serif }
body { margin: 24px }
h1 { font-size: 20px; margin: 0 0 4px; overflow-wrap: anywhere }
p { margin: 6px 0 }
.key { margin-right: 14px; display: inline-block }
.key i { display: inline-block; width: 11px; height: 11px; margin-right: 5px; border-radius: 2px }
main { overflow: auto; max-height: 72vh; margin: 12px 0 }
section { display: flex; width: calc(var(--zoom, 1) * 100%); border-bottom: 1px solid #8884 }
h2 { flex: 0 0 150px; position: sticky; left: 0; z-index: 1; margin: 0; padding: 3px 8px 0 0;
     font: inherit; background: Canvas; overflow: hidden; text-overflow: ellipsis }
section > div { flex: 1; position: relative; margin: 3px 12px 2px 0 }
#axis { position: sticky; top: 0; z-index: 2; background: Canvas }
#axis div { height: 18px; overflow: hidden }
#axis span { position: absolute; border-left: 1px solid #888; padding-left: 3px; font-size: 12px }
section b { position: absolute; height: 18px; min-width: 2px; overflow: hidden; white-space: nowrap;
    font: 11px/18px system-ui, sans-serif; color: #fff; text-indent: 3px; border-radius: 2px;
    box-shadow: inset -1px 0 #fff6; container-type: inline-size; cursor: pointer }
@container (max-width: 24px) { b span { display: none } }
b.failed, .key .failed { box-shadow: inset 0 -4px #f22 }
b.open { opacity: .6 }
pre { white-space: pre-wrap; overflow-wrap: anywhere }
"""

_SCRIPT = """
const chart = document.querySelector("main"), ticks = document.querySelector("#axis div");
function rule() {
  const span = +ticks.dataset.seconds, least = span * 90 / ticks.clientWidth;
  const unit = least > 2000 ? 3600 : least > 30 ? 60 : 1;
  const power = unit * 10 ** Math.floor(Math.log10(least / unit));
  const step = power * [1, 2, 5, 10].find(each => power * each >= least);
  ticks.replaceChildren();
  for (let i = 0; i * step < span; i++) {
    const tick = ticks.appendChild(document.createElement("span"));
    tick.style.left = 100 * i * step / span + "%";
    tick.textContent = +(i * step / unit).toPrecision(8) + {1: " s", 60: " min", 3600: " h"}[unit];
  }
}
document.querySelector("input").oninput = event => {
  const middle = (chart.scrollLeft + chart.clientWidth / 2) / chart.scrollWidth;
  chart.style.setProperty("--zoom", 2 ** event.target.value);
  chart.scrollLeft = middle * chart.scrollWidth - chart.clientWidth / 2;
  rule();
};
chart.onclick = event => {
  const bar = event.target.closest("b");
  if (bar) document.querySelector("pre").textContent = bar.title;
};
onload = onresize = rule;
"""


def as_timeline(job: int, name: str, trace: Trace, notes: Sequence[str]) -> str:
    title = _escape(f"Job {job}: {name}")
    if len(trace.programs) > MAX_BARS:
        notes = [*notes, f"only the {MAX_BARS} longest programs are drawn"]
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width">',
        f"<title>{title}</title><style>{_STYLE}</style>",
        f"<h1>{title}</h1><p>{_escape(summary(trace))}</p>",
        *(f"<p>Note: {_escape(note)}</p>" for note in notes),
        *(_Chart(trace.programs).draw() if trace.programs else ()),
        "</html>\n",
    ]
    return "\n".join(lines)


class _Chart:
    def __init__(self, programs: list[Program]) -> None:
        self.origin = programs[0].started
        self.end = max(program.started + (program.seconds or 0) for program in programs)
        self.span = max(self.end - self.origin, 0.001)
        busy: defaultdict[str, float] = defaultdict(float)
        for program in programs:
            if program.moved:
                busy[_name(program)] += self._seconds(program)
        busiest = (name for name, _ in Counter(busy).most_common())
        self.colours = dict(zip(busiest, COLOURS, strict=False))
        self.has_others = len(busy) > len(COLOURS)
        self.drawn = heapq.nlargest(MAX_BARS, programs, key=self._seconds)

    def draw(self) -> Iterator[str]:
        keys = self.colours | ({"other moved": OTHER_MOVED} if self.has_others else {})
        yield "<p>"
        for name, colour in [*keys.items(), ("stayed", STAYED)]:
            yield f'<span class="key"><i style="background:{colour}"></i>{_escape(name)}</span>'
        yield '<span class="key"><i class="failed"></i>failed</span>'
        yield "A pale bar has no known end.</p>"
        yield '<label>Zoom <input type="range" min="0" max="8" step="0.25" value="0"></label>'
        yield f'<main><section id="axis"><h2></h2><div data-seconds="{self.span}"></div></section>'
        for lane in lanes_of(self.drawn, self.end):
            height = lane.rows * ROW_PIXELS
            yield f'<section><h2>{_escape(lane.name)}</h2><div style="height:{height}px">'
            yield from map(self._draw_bar, lane.bars)
            yield "</div></section>"
        yield f"</main><pre>Click a bar for its details.</pre><script>{_SCRIPT}</script>"

    def _draw_bar(self, bar: Bar) -> str:
        program, row = bar.program, bar.row
        colour = self.colours.get(_name(program), OTHER_MOVED) if program.moved else STAYED
        kind = "failed" if program.status else "open" if program.seconds is None else ""
        left = 100 * (bar.start - self.origin) / self.span
        width = 100 * bar.seconds / self.span
        details = (
            command(program, 400),
            f"on {program.host}: {program.reason}",
            f"start {duration(program.started - self.origin)}, time {duration(program.seconds)}, "
            f"CPU {duration(program.cpu_seconds)}, memory {size(program.peak_memory)}, "
            f"status {outcome(program)}",
        )
        return (
            f'<b class="{kind}" title="{"&#10;".join(map(_escape, details))}" style="'
            f'left:{left:.4f}%;width:{width:.4f}%;top:{row * ROW_PIXELS}px;background:{colour}">'
            f"<span>{_escape(command(program, 80))}</span></b>"
        )

    def _seconds(self, program: Program) -> float:
        return self.end - program.started if program.seconds is None else program.seconds


def _name(program: Program) -> str:
    return PurePosixPath(program.path).name


def _escape(text: str) -> str:
    return html.escape(printable(text))
