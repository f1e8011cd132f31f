// Loaded before the first paint, so that a chosen theme does not flash.
{
  const themes = ["auto", "light", "dark"];
  const root = document.documentElement;
  const remembered = (action) => {
    try {
      return action(localStorage);
    } catch {
      return null; // The browser forbids storage.
    }
  };
  root.dataset.theme = remembered((store) => store.getItem("theme")) ?? "auto";

  addEventListener("DOMContentLoaded", () => {
    const button = document.getElementById("theme");
    const label = () => (button.textContent = `Theme: ${root.dataset.theme}`);
    label();
    button.hidden = false;
    button.addEventListener("click", () => {
      root.dataset.theme = themes[(themes.indexOf(root.dataset.theme) + 1) % themes.length];
      remembered((store) => store.setItem("theme", root.dataset.theme));
      label();
    });
  });
}
