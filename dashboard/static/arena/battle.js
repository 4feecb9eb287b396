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
let battle, stream, timer, judging;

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
    if (byId("poll-error").dataset.passing || fresh.poll?.voters !== battle.poll?.voters) complain("poll-error");
    show(fresh);
  } catch (error) {
    complain("poll-error", error, true);
  }
  keepFresh();
}

function complain(id, error, passing = false) {
  say(byId(id), error?.message);
  byId(id).dataset.passing = passing ? "yes" : "";
}

async function act(path, body = {}) {
  const { id } = battle;
  for (const place of ["poll-error", "battle-error"]) complain(place);
  try {
    const result = await call(`${BATTLES}/${id}/${path}`, body);
    if (id === battle.id) show(result);
  } catch (error) {
    if (id !== battle.id) return;
    await refresh();
    complain(path === "poll/close" && !byId("poll").hidden ? "poll-error" : "battle-error", error);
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
  for (const place of ["ask-error", "poll-error", "battle-error"]) complain(place);
  try {
    const started = await call(BATTLES, Object.fromEntries(new FormData(form)));
    history.replaceState(null, "", `/arena?battle=${started.id}`);
    show(started);
    byId("battle").scrollIntoView({ block: "nearest" });
  } catch (error) {
    complain("ask-error", error);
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
  if (form) complain("ask-error", error);
}
if (!battle) refreshBoard();
