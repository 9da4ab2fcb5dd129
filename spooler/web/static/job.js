// A job's screen: its timeline, one program's details, its story, its output and a DAG's graph.
import {graph} from "./graph.js";
import {badge, clock, count, duration, facts, html, meter, note, runTime, show, size} from "./parts.js";
import {Timeline} from "./timeline.js";

export function jobScreen(server, id) {
  const base = `job/${id}`, heading = html("div"), story = html("div");
  server.poll(() => `${base}/story`, ({answer, refusal}) => {
    if (refusal) return show(heading, html("h1", `Job ${id}`), note(refusal));
    show(heading, title(answer.why.job, answer.now));
    show(story, why(answer.why));
    return answer.why.job.ended;
  });
  const details = html("div", {id: "program"}, note("Click a bar of the timeline."));
  return [
    heading,
    dagSection(server, base),
    timelineSection(server, base, details),
    html("div.columns",
      html("section", html("h2", "Program"), details),
      html("section", {id: "why"}, html("h2", "Why"), story),
      outputSection(server, base)),
  ];
}

function title(job, now) {
  const tasks = job.tasks > 1 && `${count(job.succeeded + job.failed)} of ${count(job.tasks)} tasks have ended`;
  const words = [job.owner, runTime(job, now), job.running && `${count(job.slots)} slots`, tasks];
  return [
    html("div.row", html("h1", html("span.dim", `Job ${job.id} `), job.name), badge(job.state)),
    html("p.dim", words.filter(Boolean).join(" · "),
      job.parent && html("a", {href: `#job/${job.parent}`}, ` · submitted by job ${job.parent}`)),
    tasks && meter({done: job.succeeded, failed: job.failed, running: job.running}, job.tasks),
  ];
}

function why({timeline, reasons}) {
  return [
    facts(timeline.map(([time, text]) => [clock(time), text])),
    ...reasons.flatMap(({cause, details, cure}) =>
      [html("p", html("b", "Cause: "), cause), ...details.map(note), cure && html("p", html("b", "Cure: "), cure)]),
  ];
}

function timelineSection(server, base, details) {
  const keys = html("div.row", {id: "counts"}), notes = html("div");
  const timeline = new Timeline(server.signal, async (pid, time) => {
    const {answer, refusal} = await server.ask(`${base}/program/${pid}/${time.toFixed(6)}`);
    show(details, refusal ? note(refusal) : programFacts(answer));
  });
  server.poll(() => `${base}/timeline`, ({answer, refusal}) => {
    timeline.canvas.hidden = !answer?.lanes.length;
    if (refusal) return show(notes, note(refusal));
    timeline.update(answer);
    const counts = {done: 0, running: 0, failed: 0, ...answer.counts, stayed: answer.stayed};
    show(keys, Object.entries(counts).map(([kind, n]) => html("span", {class: `key ${kind}`}, `${count(n)} ${kind}`)));
    const advice = answer.lanes.length ? "Drag to zoom in, and double-click to see all." : "No programs are in its trace.";
    show(notes, note(advice + (answer.undrawn ? ` The ${count(answer.undrawn)} shortest are not drawn.` : "")));
    return answer.ended;
  });
  return html("section", html("div.row.spread", html("h2", "Programs"), keys), timeline.canvas, notes);
}

function programFacts({program, command}) {
  const {host, slot, seconds, waited, status, signal} = program;
  const ending = signal ? `killed by signal ${signal}` : status === null ? "" : `status ${status}`;
  return [html("pre", command), facts([
    ["Node", slot === null ? host : `${host}, slot ${slot}`],
    ["Why there", program.reason],
    ["Started", clock(program.started + waited)],
    ["Waited", waited > 0.05 && duration(waited)],
    ["Time", seconds === null ? "no end is known" : duration(Math.max(0, seconds - waited))],
    ["CPU", program.cpu_seconds !== null && duration(program.cpu_seconds)],
    ["Memory", program.peak_memory !== null && size(program.peak_memory)],
    ["Ending", program.replaced ? "it became another program" : ending],
  ])];
}

function outputSection(server, base) {
  const task = html("input", {type: "number", min: 0, placeholder: "first", "aria-label": "task"});
  const notes = html("div"), streams = [0, 1].map(() => [html("p.dim", {hidden: ""}), html("pre", {hidden: ""})]);
  const path = () => /^\d+$/.test(task.value) ? `${base}/output/${task.value}` : `${base}/output`;
  server.poll(path, ({answer, refusal}) => {
    const files = answer?.files.filter(file => file.text) ?? [];
    show(notes, !files.length && note(refusal ?? "It has printed nothing to a file."));
    streams.forEach(([name, text], at) => {
      if ((name.hidden = text.hidden = !files[at])) return;
      const atEnd = text.scrollTop + text.clientHeight >= text.scrollHeight - 20;
      show(name, files[at].path);
      show(text, files[at].text);
      if (atEnd) text.scrollTop = text.scrollHeight;
    });
  });
  const chooser = html("label.dim", "task ", task);
  return html("section", {id: "output"}, html("div.row.spread", html("h2", "Output"), chooser), notes, streams.flat());
}

function dagSection(server, base) {
  const keys = html("div.row"), drawing = html("div.scroll.graph");
  const section = html("section", {hidden: ""}, html("div.row.spread", html("h2", "DAG"), keys), drawing);
  server.poll(() => `${base}/dag`, ({answer, refusal}) => {
    section.hidden = !answer && !refusal;
    if (!answer) return show(drawing, note(refusal)), !refusal;
    show(keys, Object.entries(answer.counts).map(([phase, n]) => html("span", {class: `key ${phase}`}, `${count(n)} ${phase}`)));
    show(drawing, answer.nodes.length ? graph(answer) : note("`bpspool dag` lists its nodes."));
  });
  return section;
}
