// Not a module: it has to run before the first paint, or a page would flash in the other theme.
(() => {
  const root = document.documentElement;
  const preferred = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  try {
    if (localStorage.theme) root.dataset.theme = localStorage.theme;
  } catch {
    // Storage is refused, so a choice lasts for one page.
  }
  document.addEventListener("click", (event) => {
    if (!event.target.closest("[data-theme-toggle]")) return;
    const theme = (root.dataset.theme ?? preferred()) === "dark" ? "light" : "dark";
    root.dataset.theme = theme;
    try {
      // Choosing the system's own theme goes back to following the system.
      if (theme === preferred()) localStorage.removeItem("theme");
      else localStorage.theme = theme;
    } catch {}
  });
})();
