// The presenter's page. The battle lives on the server, and the page's address names it.
import { showAnswer } from "./answers.js";
import { refreshBoard } from "./board.js";
import { showOutcome } from "./outcome.js";
import { byId, call, say } from "./parts.js";
import { showPoll } from "./poll.js";

const BATTLES = "/api/v1/arena/battles";
const REFRESH_MS = 1000;
const ORDER = { answering: 0, ready: 1, decided: 2, void: 2 };
const form = byId("ask");
let battle, stream, timer, judging, lost;

function show(next) {
  const same = next.id === battle?.id;
  // Replies can overtake one another.
  if (same && (ORDER[next.state] < ORDER[battle.state] || (battle.poll && !next.poll))) return;
  const moved = !same || next.state !== battle.state;
  battle = next;
  byId("battle").hidden = false;
  say(byId("asked"), battle.prompt ?? "No longer kept");
  say(byId("asked-thinking"), `thinking: ${battle.thinking}`);
  byId("asked-simulated").hidden = !battle.simulated;
  for (const answer of battle.answers) showAnswer(answer, battle.vote?.winner);
  showVoting();
  showOutcome(battle);
  showPoll(battle);
  if (battle.state !== "answering") stream?.close();
  else if (moved) follow();
  keepFresh();
  if (moved) refreshBoard();
}

function showVoting() {
  byId("voting").hidden = ORDER[battle.state] > ORDER.ready;
  for (const button of byId("voting").querySelectorAll("button")) button.disabled = battle.state !== "ready";
  byId("to-audience").hidden = battle.poll?.state === "open";
  const sitting = judging === battle.id;
  byId("to-jury").ariaDisabled = sitting ? "true" : null;
  say(byId("to-jury"), sitting ? "The jury is deciding…" : "Let the jury decide");
}

function follow() {
  stream?.close();
  stream = new EventSource(`${BATTLES}/${battle.id}/events`);
  stream.addEventListener("battle", ({ data }) => show(JSON.parse(data)));
  stream.addEventListener("delta", ({ data }) => {
    const delta = JSON.parse(data);
    const answer = battle.answers.find(({ seat }) => seat === delta.seat);
    answer.text += delta.text;
    answer.reasoning += delta.reasoning;
    showAnswer(answer);
  });
  stream.addEventListener("error", keepFresh);
}

// While a poll is open, and in place of a stream that was refused.
function keepFresh() {
  clearTimeout(timer);
  const voting = battle.state === "ready" && battle.poll && battle.poll.state !== "expired";
  const cutOff = battle.state === "answering" && stream.readyState === EventSource.CLOSED;
  if (voting || cutOff) timer = setTimeout(refresh, REFRESH_MS);
}

async function refresh() {
  const { id } = battle;
  try {
    const fresh = await call(`${BATTLES}/${id}`);
    if (id !== battle.id) return;
    if (lost) quiet();
    if (fresh.poll?.voters !== battle.poll?.voters) say(byId("poll-error"), "");
    show(fresh);
  } catch (error) {
    if (id !== battle.id) return;
    complain(error);
    lost = true;
    if (error.status === 404) return;
  }
  keepFresh();
}

// Inside the poll's panel when it is up, since that may fill the screen.
function complain(error) {
  say(byId(byId("poll").hidden ? "battle-error" : "poll-error"), error.message);
}

function quiet() {
  lost = false;
  for (const id of ["poll-error", "battle-error"]) say(byId(id), "");
}

async function act(path, body = {}) {
  const { id } = battle;
  quiet();
  try {
    const result = await call(`${BATTLES}/${id}/${path}`, body);
    if (id === battle.id) show(result);
  } catch (error) {
    if (id !== battle.id) return;
    await refresh();
    complain(error);
  }
}

for (const button of document.querySelectorAll("[data-vote]")) {
  button.addEventListener("click", ({ detail }) => detail < 2 && act("vote", { winner: button.dataset.vote }));
}
byId("poll-close").addEventListener("click", ({ detail }) => detail < 2 && act("poll/close"));
byId("to-audience").addEventListener("click", async () => {
  await act("poll");
  byId("poll").scrollIntoView({ block: "center" });
});
byId("to-jury").addEventListener("click", async () => {
  const { id } = battle;
  if (judging === id) return;
  judging = id;
  showVoting();
  await act("jury");
  if (judging === id) judging = null;
  showVoting();
});

form?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = form.querySelector("button");
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true";
  say(byId("ask-error"), "");
  quiet();
  try {
    const started = await call(BATTLES, Object.fromEntries(new FormData(form)));
    history.replaceState(null, "", `/arena?battle=${started.id}`);
    show(started);
    byId("battle").scrollIntoView({ block: "nearest" });
  } catch (error) {
    say(byId("ask-error"), error.message);
  }
  button.ariaDisabled = null;
});
form?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});

const named = new URLSearchParams(location.search).get("battle");
try {
  if (named) show(await call(`${BATTLES}/${encodeURIComponent(named)}`));
} catch (error) {
  if (form) say(byId("ask-error"), error.message);
}
if (!battle) refreshBoard();
