// Chooses the screen by the address, and polls the server for it.
import {jobScreen} from "./job.js";
import {overview} from "./overview.js";

const PAUSE_MS = 1000, SLOW_MS = 3000;
const connection = document.querySelector("#connection");
const sleep = ms => new Promise(resolve => setTimeout(resolve, ms));
let leave = new AbortController();

function say(trouble) {
  connection.textContent = trouble || "live";
  connection.className = trouble ? "away" : "";
}

// Gives {answer} or {refusal}. The server holds a request while the spooler is away.
async function ask(path, signal) {
  const slow = setTimeout(say, SLOW_MS, "waiting for the spooler");
  try {
    const response = await fetch(path, {signal});
    if (!response.ok) throw new Error(response.statusText);
    say("");
    return await response.json();
  } finally {
    clearTimeout(slow);
  }
}

// Calls `take` with each reply, until it returns true. A dear answer is asked for less often.
async function poll(path, take, signal) {
  while (!signal.aborted) {
    const began = performance.now();
    const reply = await ask(path(), signal).catch(() => {
      if (!signal.aborted) say("bpspool web does not answer");
    });
    if (reply && take(reply)) return;
    await sleep(Math.min(10 * PAUSE_MS, PAUSE_MS + 3 * (performance.now() - began)));
    await new Promise(requestAnimationFrame);  // A hidden tab gets no frames, and so costs nothing.
  }
}

function route() {
  leave.abort();
  const {signal} = leave = new AbortController();
  const server = {signal, ask: path => ask(path, signal), poll: (path, take) => poll(path, take, signal)};
  const job = location.hash.match(/^#job\/(\d+)$/)?.[1];
  document.title = job ? `Job ${job} · bpspool` : "bpspool";
  document.querySelector("main").replaceChildren(...(job ? jobScreen(server, job) : overview(server)));
}

addEventListener("hashchange", route);
route();
