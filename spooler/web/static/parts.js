// The elements and the units that both screens use. Text only ever becomes a text node.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(child => child || child === 0));
  return element;
}

// html("p.dim", "text", child), or with attributes: html("a", {href}, "text").
export function html(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) attributes.class = classes.join(" ");
  return build(document.createElement(tag), attributes, children);
}

export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Leaves alone what has not changed, so that a selection or a click there survives a poll.
export function show(parent, ...children) {
  const fresh = [...html("div", ...children).childNodes];
  fresh.forEach((child, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
}

export const badge = state => html("span", {class: `badge ${state}`}, state);
export const note = text => html("p.dim", text);
export const facts = pairs =>
  html("dl", pairs.filter(([, value]) => value).flatMap(([name, value]) => [html("dt", name), html("dd", value)]));

// `parts` maps a class to its amount.
export function meter(parts, total) {
  return html("div.meter", Object.entries(parts).map(([kind, amount]) => {
    const part = html("i", {class: kind});
    part.style.width = `${(100 * amount / (total || 1)).toFixed(1)}%`;
    return part;
  }));
}

export const count = number => number.toLocaleString("en");
export const clock = seconds => new Date(1000 * seconds).toLocaleTimeString([], {hour12: false});

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 1) return `${+(1000 * seconds).toFixed(1)} ms`;
  if (seconds < 60) return `${+seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  const whole = Math.round(seconds), minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes} min ${whole % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function runTime(job, now) {
  const seconds = (job.ended ?? now) - job.started;
  return job.started ? duration(job.ended ? seconds : Math.max(1, Math.round(seconds))) : "";
}
