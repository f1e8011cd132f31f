// The Runs page's keys, and the closing of its menu of sessions.

const sessions = document.getElementById("sessions");

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.target.matches("input, textarea, select")) return;
  if (event.key === "/") {
    event.preventDefault();
    const search = document.getElementById("search");
    search.focus();
    search.select();
  } else if (event.key === "Escape" && sessions.open) {
    sessions.querySelector("summary").focus();
    sessions.open = false;
  }
});

for (const kind of ["click", "focusin"]) {
  document.addEventListener(kind, (event) => {
    if (!sessions.contains(event.target)) sessions.open = false;
  });
}
