// The criteria form. JSON is put together as text, since JavaScript would round a long number.
import { send } from "./api.js";
import { refresh } from "./live.js";
import { toast } from "./toast.js";

const byId = (id) => document.getElementById(id);
const named = (root, name) => root.querySelector(`[name="${name}"]`);
const criteria = () => [...document.querySelectorAll("#criteria .criterion")];
const object = (pairs) => `{${pairs.map(([name, json]) => `${JSON.stringify(name)}:${json}`)}}`;

function showFieldsOfKind(criterion) {
  const kind = named(criterion, "kind").value;
  for (const part of criterion.querySelectorAll("[data-for]")) part.hidden = !part.dataset.for.split(" ").includes(kind);
}

function changed(criterion) {
  if (criterion) criterion.dataset.json = "";
  byId("unsaved").hidden = false;
}

function valueJson(text) {
  try {
    JSON.parse(text);
    return text;
  } catch {
    return JSON.stringify(text);
  }
}

function numberJson(input) {
  if (input.validity.badInput) throw new Error("A field that takes a number holds something else.");
  return input.value && String(Number(input.value));
}

function criterionJson(criterion) {
  if (criterion.dataset.json) return criterion.dataset.json;
  const shown = (selector) => [...criterion.querySelectorAll(selector)].filter((node) => !node.closest("[hidden]"));
  const fields = shown("label [name]").map((input) => [
    input.name,
    input.type === "number" ? numberJson(input) : input.value && JSON.stringify(input.value),
  ]);
  const rows = (kind) => shown(`[data-row="${kind}"]`).filter((row) => [...row.children].some((input) => input.value));
  const nameOf = (row) => {
    if (!named(row, "name").value) throw new Error("A value or a limit has no name. Give it one, or remove it.");
    return named(row, "name").value;
  };
  const ends = (row) => ["min", "max"].map((end) => [end, numberJson(named(row, end))]).filter(([, json]) => json);
  fields.push(
    ["arguments", object(rows("argument").map((row) => [nameOf(row), valueJson(named(row, "value").value)]))],
    ["bounds", object(rows("limit").map((row) => [nameOf(row), object(ends(row))]))],
    ["call", named(criterion, "kind").value === "calls" && criterion.dataset.call],
  );
  return object(fields.filter(([, json]) => json));
}

document.addEventListener("input", ({ target }) => {
  const criterion = target.closest(".criterion");
  if (!criterion) return;
  changed(criterion);
  showFieldsOfKind(criterion);
});

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-add], [data-remove]");
  if (!button) return;
  changed(button.closest(".criterion"));
  if (!button.dataset.add) {
    const row = button.closest("[data-row]");
    row.parentElement.querySelector(":scope > p > [data-add]").focus();
    return row.remove();
  }
  const row = byId(`new-${button.dataset.add}`).content.firstElementChild.cloneNode(true);
  button.parentElement.before(row);
  if (row.matches(".criterion")) {
    row.open = true;
    showFieldsOfKind(row);
  }
  row.querySelector("[name]").focus();
});

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.id !== "criteria") return;
  event.preventDefault();
  try {
    await send("PUT", form.dataset.put, `{"criteria":[${criteria().map(criterionJson)}]}`);
  } catch (error) {
    Object.assign(byId("problem"), { textContent: error.message, hidden: false });
    const faulty = criteria()[error.message.match(/criterion (\d+):/)?.[1] - 1];
    if (faulty) faulty.open = true;
    return faulty?.firstElementChild.focus();
  }
  byId("unsaved").hidden = byId("problem").hidden = true;
  // With a key that the fresh page lacks, the form is replaced whole and nothing typed lingers in it.
  form.id = "saved";
  await refresh();
  form.id = "criteria";
  criteria().forEach(showFieldsOfKind);
  byId("save").focus();
  toast("Criteria saved.");
});

addEventListener("beforeunload", (event) => byId("unsaved")?.hidden === false && event.preventDefault());
criteria().forEach(showFieldsOfKind);
