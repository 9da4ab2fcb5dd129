// The timeline: a lane for each slot and a bar for each program, on a canvas so that it stays quick.
import {duration} from "./parts.js";

const LABELS = 140, AXIS = 22, IDEAL_HEIGHT = 480, MAX_HEIGHT = 8000, MAX_STAYED_ROWS = 8;

export class Timeline {
  canvas = document.createElement("canvas");
  bars = [];
  lanes = [];
  zoom = null;  // From and to, in seconds; null follows the whole job.

  constructor(signal, onChoice) {
    const canvas = this.canvas;
    canvas.setAttribute("aria-label", "timeline of the job's programs");
    canvas.onpointerdown = event => {
      this.drag = [event.offsetX, event.offsetX];
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = event => {
      if (this.drag) this.drag[1] = event.offsetX, this.draw();
      else canvas.title = this.barAt(event)?.name ?? "";
    };
    canvas.onpointerup = event => {
      const [from, to] = this.drag?.sort((a, b) => a - b) ?? [0, 0];
      if (to - from > 6) this.zoom = [this.timeAt(from), Math.max(this.timeAt(to), this.timeAt(from) + 1e-4)];
      else if ((this.chosen = this.barAt(event))) onChoice(this.chosen.pid, this.origin + this.chosen.start);
      this.drag = null;
      this.draw();
    };
    canvas.ondblclick = () => (this.zoom = null, this.draw());
    addEventListener("resize", () => this.draw(), {signal});
  }

  update({origin, span, lanes, names}) {
    let rows = 0;
    Object.assign(this, {origin, span: Math.max(span, 0.001), bars: [], lanes: []});
    for (const {name, moved, bars} of lanes) {
      const first = rows;
      for (const [row, start, seconds, outcome, program, pid] of bars) {
        const place = first + (moved ? row : Math.min(row, MAX_STAYED_ROWS - 1));
        const colour = moved || outcome === "failed" ? outcome : "unknown";
        this.bars.push({row: place, start, seconds, colour, name: names[program], pid});
        rows = Math.max(rows, place + 1);
      }
      this.lanes.push({name, first});
    }
    this.rowHeight = Math.min(24, Math.max(4, Math.floor(IDEAL_HEIGHT / rows)), MAX_HEIGHT / rows);
    this.height = AXIS + rows * this.rowHeight + 8;
    this.draw();
  }

  get range() { return this.zoom ?? [0, this.span]; }
  get scale() { return (this.canvas.clientWidth - LABELS) / (this.range[1] - this.range[0]); }
  timeAt(x) { return this.range[0] + Math.max(0, x - LABELS) / this.scale; }

  barAt({offsetX, offsetY}) {
    const time = this.timeAt(offsetX), row = Math.floor((offsetY - AXIS) / this.rowHeight);
    const within = slack => this.bars.findLast(bar =>
      bar.row === row && bar.start - slack <= time && time <= bar.start + bar.seconds + slack);
    return within(0) ?? within(6 / this.scale);
  }

  draw() {
    const {canvas, height, rowHeight, scale, range: [from]} = this, width = canvas.clientWidth;
    if (!width || !height) return;
    canvas.style.height = `${height}px`;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d"), style = getComputedStyle(canvas), colours = {};
    const colour = name => colours[name] ??= style.getPropertyValue(`--${name}`);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${style.fontFamily}`;
    pen.textBaseline = "middle";
    this.drawAxes(pen, colour, width);
    const tall = rowHeight - (rowHeight > 8 ? 3 : rowHeight > 2);
    for (const bar of this.bars) {
      const left = Math.max(LABELS, LABELS + (bar.start - from) * scale);
      const right = Math.min(width, LABELS + (bar.start + bar.seconds - from) * scale);
      if (right < left) continue;
      const y = AXIS + bar.row * rowHeight + 1, wide = Math.max(1, right - left - (right - left > 3));
      const chosen = bar.pid === this.chosen?.pid && bar.start === this.chosen.start;
      pen.fillStyle = colour(chosen ? "waiting" : bar.colour);
      pen.fillRect(left, y, wide, tall);
      if (tall < 12 || wide < 8 + 6.2 * bar.name.length) continue;
      pen.fillStyle = "#fff";
      pen.fillText(bar.name, left + 4, y + tall / 2 + 0.5, wide - 6);
    }
    pen.fillStyle = `${colour("running")}33`;
    if (this.drag) pen.fillRect(this.drag[0], 0, this.drag[1] - this.drag[0], height);
  }

  drawAxes(pen, colour, width) {
    const {scale, range: [from, to]} = this, least = 100 / scale;
    const unit = least > 2000 ? 3600 : least > 30 ? 60 : 1;
    const power = unit * 10 ** Math.floor(Math.log10(least / unit));
    const step = power * [1, 2, 5, 10].find(each => power * each >= least);
    for (let tick = Math.ceil(from / step); tick * step <= to; tick++) {
      const x = LABELS + (tick * step - from) * scale, time = tick * step;
      pen.fillStyle = colour("line");
      pen.fillRect(x, 0, 1, this.height);
      pen.fillStyle = colour("dim");
      if (x < width - 60) pen.fillText(step < 1 ? `${+time.toFixed(6)} s` : time ? duration(time) : "0", x + 5, 9);
    }
    let free = 0;
    for (const {name, first} of this.lanes) {
      const y = AXIS + first * this.rowHeight;
      if (y < free) continue;
      pen.fillText(name, 0, y + Math.max(6, this.rowHeight / 2), LABELS - 8);
      free = y + 13;
    }
  }
}
