// The first screen: the cluster's totals, its nodes and its jobs.
import {badge, clock, count, html, meter, note, runTime, show, size, svg} from "./parts.js";

const HISTORY_SECONDS = 120, MAX_CELLS = 64;
const history = [];

export function overview(server) {
  const figures = html("div.figures"), nodes = html("div.nodes"), jobs = html("tbody"), notes = html("div");
  const headings = ["Job", "Name", "Owner", "State", "Progress", "", "Slots", "Nodes", "Submitted", "Run time"];
  server.poll(() => "cluster", ({answer, refusal}) => {
    if (refusal) return show(notes, note(refusal));
    show(figures, totals(answer));
    show(nodes, answer.nodes.map(nodeCard));
    show(jobs, answer.jobs.map(job => jobRow(job, answer.now)));
    show(notes,
      answer.hidden > 0 && note(`${count(answer.hidden)} more jobs are not shown; \`bpspool jobs\` lists all.`),
      !answer.jobs.length && note("There are no jobs yet. Start one with `bpspool run SCRIPT`."));
  });
  const table = html("table", html("thead", html("tr", headings.map(text => html("th", text)))), jobs);
  return [
    figures,
    html("section", html("h2", "Nodes"), nodes),
    html("section", html("h2", "Jobs"), html("div.scroll", table), notes),
  ];
}

function totals({now, nodes, tasks}) {
  const up = nodes.filter(node => node.state === "up");
  const sum = (field, of = nodes) => of.reduce((total, node) => total + node[field], 0);
  const used = {now, slots: sum("slots_used"), memory: sum("memory_used", up), gpus: sum("gpus_used"), ...tasks};
  history.push(used);
  while (history[0].now < now - HISTORY_SECONDS) history.shift();
  const figure = (title, field, colour, most, rest, unit = count) => html("section", {class: colour},
    html("h2", title), html("b", unit(used[field])), " ", html("span.dim", rest), trend(field, most, now));
  const slots = sum("slots", up), memory = sum("memory", up), gpus = sum("gpus", up);
  return [
    figure("Busy slots", "slots", "running", slots, `of ${count(slots)} on ${count(up.length)} hosts`),
    figure("Memory", "memory", "done", memory, `of ${size(memory)}`, size),
    gpus > 0 && figure("Busy GPUs", "gpus", "gpu", gpus, `of ${count(gpus)}`),
    figure("Running", "running", "running", 0, "tasks"),
    figure("Waiting", "waiting", "held", 0, "tasks"),
  ];
}

function trend(field, most, now) {
  const top = Math.max(1, most, ...history.map(each => each[field]));
  const span = Math.max(1, now - history[0].now);
  const points = history.map(each => `${100 - 100 * (now - each.now) / span},${39 - 37 * each[field] / top}`);
  return svg("svg", {viewBox: "0 0 100 40", preserveAspectRatio: "none"},
    svg("path", {d: `M${points[0].split(",")[0]},40 L${points.join(" ")} V40 Z`}),
    svg("polyline", {points: points.join(" ")}));
}

function cells(busy, total, kind) {
  if (total > MAX_CELLS) return meter({[kind]: busy}, total);
  return total > 0 && html("div.cells", Array.from({length: total}, (_, at) => html("i", {class: at < busy ? kind : ""})));
}

function nodeCard(node) {
  const slots = node.slots ? `${node.slots_used} of ${node.slots} slots` : "no slots";
  return html("div.node",
    html("div.row.spread", html("b", node.name), node.state === "up" ? html("span.dim", slots) : badge(node.state)),
    cells(node.slots_used, node.slots, "running"),
    cells(node.gpus_used, node.gpus, "gpu"),
    meter({done: node.memory_used}, node.memory),
    html("div.row.spread.dim",
      html("span", `${size(node.memory_used)} of ${size(node.memory)}`),
      node.gpus > 0 && html("span", `${node.gpus_used} of ${node.gpus} GPUs`),
      html("span", `load ${node.load.toFixed(1)}`)),
    node.reason && note(node.reason));
}

function jobRow(job, now) {
  const link = text => html("a", {href: `#job/${job.id}`}, text);
  const progress = job.tasks > 1 ? `${count(job.succeeded + job.failed)} of ${count(job.tasks)}` : "";
  const nodes = job.nodes.length > 3 ? `${job.nodes.length} nodes` : job.nodes.join(", ");
  return html("tr", [
    link(String(job.id)), link(job.name), job.owner, badge(job.state),
    meter({done: job.succeeded, failed: job.failed, running: job.running}, job.tasks),
    html("span.dim", progress), job.running ? count(job.slots) : "", nodes,
    clock(job.submitted), runTime(job, now),
  ].map(cell => html("td", cell)));
}
