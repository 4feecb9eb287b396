export function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// The newest replaces the one before. A failure stays until it is dismissed.
export function toast(text, tone = "good") {
  const note = element("div", `notice ${tone}`);
  note.append(element("p", "", text));
  if (tone === "bad") {
    note.append(element("button", "button small", "Dismiss"));
    note.lastChild.addEventListener("click", () => note.remove());
  } else {
    setTimeout(() => note.remove(), 5000);
  }
  document.getElementById("toasts").replaceChildren(note);
}
