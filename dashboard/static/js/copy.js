import { toast } from "./toast.js";

document.addEventListener("click", async (event) => {
  const code = event.target.closest("[data-copy]")?.previousElementSibling;
  if (!code) return;
  try {
    await navigator.clipboard.writeText(code.textContent);
    toast("Copied.");
  } catch {
    // There is no clipboard over plain HTTP from another machine.
    getSelection().selectAllChildren(code);
    toast("Selected. Copy it with your keyboard.", "info");
  }
});
