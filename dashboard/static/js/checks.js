// Doctor takes seconds, so the settings page opens without it.
const place = document.getElementById("checks");
const page = await fetch("/settings/checks").then((response) => response.text(), () => "");
const checks = new DOMParser().parseFromString(page, "text/html").getElementById("checks");
if (checks) {
  place.replaceWith(checks);
} else {
  place.ariaBusy = null;
  place.lastElementChild.textContent = "The checks could not be loaded. Run ratchet doctor in a terminal.";
}
