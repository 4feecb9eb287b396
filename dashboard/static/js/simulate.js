// Before the button's own action, which sends its data-body.
for (const scenario of document.querySelectorAll(".scenario")) {
  const button = scenario.querySelector("[data-post]");
  button?.addEventListener("click", () => {
    button.dataset.body = JSON.stringify({ edit: scenario.querySelector("select").value });
  });
}
