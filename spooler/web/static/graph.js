// Draws a DAG from left to right, with each node one column beyond its last parent.
import {svg} from "./parts.js";

const WIDTH = 116, HEIGHT = 26, COLUMN = 170, ROW = 36, MAX_LETTERS = 15;

function depths(nodes, links) {
  const depth = nodes.map(() => 0);
  for (let changed = true, turns = 0; changed && turns < nodes.length; turns++) {
    changed = false;
    for (const [parents, children] of links) {
      const least = 1 + Math.max(...parents.map(parent => depth[parent]));
      for (const child of children) if (depth[child] < least) depth[child] = least, changed = true;
    }
  }
  return depth;
}

function curve([x1, y1], [x2, y2]) {
  const middle = (x1 + x2) / 2;
  return svg("path", {d: `M${x1},${y1} C${middle},${y1} ${middle},${y2} ${x2},${y2}`});
}

export function graph({nodes, links}) {
  const depth = depths(nodes, links), filled = [];
  const rows = depth.map(column => (filled[column] = (filled[column] ?? 0) + 1) - 1);
  const tallest = Math.max(...filled), centred = tallest <= 14;
  const left = at => [1 + COLUMN * depth[at], ROW * (rows[at] + 0.5 + centred * (tallest - filled[depth[at]]) / 2)];
  const right = at => [left(at)[0] + WIDTH, left(at)[1]];
  const edges = links.flatMap(([parents, children]) => {
    if (parents.length === 1 || children.length === 1)
      return parents.flatMap(parent => children.map(child => curve(right(parent), left(child))));
    // Many to many, the lines meet in one point.
    const joint = [Math.max(...parents.map(at => right(at)[0])) + (COLUMN - WIDTH) / 2,
      parents.reduce((sum, at) => sum + left(at)[1], 0) / parents.length];
    return [...parents.map(at => curve(right(at), joint)), ...children.map(at => curve(joint, left(at)))];
  });
  const boxes = nodes.map(([name, phase, job], at) => {
    const [x, y] = left(at), label = name.length > MAX_LETTERS ? `${name.slice(0, MAX_LETTERS - 1)}…` : name;
    return svg("a", {class: phase, ...job && {href: `#job/${job}`}},
      svg("title", {}, `${name}: ${phase}`),
      svg("rect", {x, y: y - HEIGHT / 2, width: WIDTH, height: HEIGHT, rx: 6}),
      svg("text", {x: x + WIDTH / 2, y: y + 4}, label));
  });
  return svg("svg", {width: COLUMN * (filled.length - 1) + WIDTH + 2, height: ROW * tallest}, edges, boxes);
}
