// Keeps a page current. Its [data-live] element names the events after which it is fetched again.
// A page with no such element opens no stream.
import { morph } from "./morph.js";
import { localise } from "./times.js";

const POLL_MS = 4000;
const STREAM_AGAIN_MS = 60_000;
const KINDS = ["edit", "progress", "verdict", "golden", "simulation", "activity", "reset"];

const marker = () => document.querySelector("[data-live]");
let stream, poll, retry, latest = 0, due = false, resting = false;

export async function refresh() {
  const mine = ++latest;
  let page;
  try {
    const response = await fetch(location.href, { cache: "no-store" });
    // What has gone says so. After any other failure, the page stays as it is.
    if (response.redirected || !(response.ok || response.status === 404)) return;
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return;
  }
  const main = page.getElementById("main");
  if (mine !== latest || !main) return;
  const focused = document.activeElement;
  localise(main);
  document.title = page.title;
  morph(document.getElementById("main"), main);
  if (!focused.isConnected) document.getElementById("main").focus({ preventScroll: true });
  if (!marker()) release();
}

// A burst of events costs one fetch, and a page that is slow to make is asked for less often.
async function refreshSoon() {
  due = true;
  if (resting) return;
  resting = true;
  while (due && !document.hidden) {
    due = false;
    const started = performance.now();
    await refresh();
    await new Promise((done) => setTimeout(done, Math.max(500, 4 * (performance.now() - started))));
  }
  resting = false;
}

function release() {
  stream?.close();
  clearInterval(poll);
  clearTimeout(retry);
}

function connect() {
  release();
  if (document.hidden || !marker()) return;
  stream = new EventSource("/api/v1/events");
  // Something may have happened between the making of the page and now.
  stream.addEventListener("open", refreshSoon);
  for (const kind of KINDS) {
    stream.addEventListener(kind, () => {
      if (kind === "reset" || marker()?.dataset.live.split(" ").includes(kind)) refreshSoon();
    });
  }
  stream.addEventListener("error", () => {
    // A stream that broke reconnects by itself. One that was refused does not.
    if (stream.readyState !== EventSource.CLOSED) return;
    poll = setInterval(refreshSoon, POLL_MS);
    retry = setTimeout(connect, STREAM_AGAIN_MS);
  });
}

// A client may hold only a few streams, so a tab that nobody can see gives its own up.
export function follow() {
  document.addEventListener("visibilitychange", connect);
  addEventListener("pagehide", release);
  addEventListener("pageshow", (event) => event.persisted && connect());
  connect();
}
