// The log viewer's controls: the search, which is kept in the address, and asking for new lines.
import { Pane } from "./log_pane.js";

const SHORTEST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 10000;
const PAUSE_PER_MS_TAKEN = 5;
const TYPING_MS = 250;

const viewer = document.getElementById("log");
const form = viewer.querySelector("form");
const { q, only, file, count, further } = form.elements;
const panes = [...viewer.querySelectorAll(".log-pane")].map(
  (element) => new Pane(element, viewer.dataset.url, showCount),
);
const shownPanes = () => panes.filter((pane) => !pane.element.hidden);
let searched = "";
let typing = null;
let timer = null;
let polling = false;

function allMatches() {
  return shownPanes().flatMap((pane) => (pane.matches?.lines ?? []).map(({ offset }) => ({ pane, offset })));
}

const isCurrent = ({ pane, offset }) => pane.current === offset;

function showCount() {
  const matches = allMatches();
  const any = (test) => shownPanes().some(test);
  const place = matches.findIndex(isCurrent) + 1;
  const searching = any((pane) => pane.isSearching);
  const partly = any((pane) => pane.matches?.hasEarlier);
  let text = `${matches.length.toLocaleString()} matching line${matches.length === 1 ? "" : "s"}`;
  if (searching) text += " so far…";
  else if (partly) text += " in the latest part";
  else if (any((pane) => pane.problem || pane.window.file?.first)) text += " in what can be read";
  if (place) text = `${place.toLocaleString()} of ${text}`;
  if (count.value !== text) count.value = text;
  further.hidden = searching || !partly;
}

function search() {
  clearTimeout(typing);
  if (q.value === searched) return;
  searched = q.value;
  form.querySelector(".log-found").hidden = !searched;
  for (const pane of panes) pane.setSearch(searched);
  remember();
}

function step(by) {
  const matches = allMatches();
  if (!matches.length) return;
  const index = matches.findIndex(isCurrent);
  const { pane, offset } = matches.at(index < 0 ? Math.min(by, 0) : (index + by) % matches.length);
  for (const other of panes) other.setCurrent(null);
  pane.goTo(offset);
}

function showFiles() {
  for (const pane of panes) {
    pane.element.hidden = Boolean(file.value) && pane.element.dataset.file !== file.value;
  }
  viewer.classList.toggle("log-single", shownPanes().length === 1);
}

function remember() {
  const url = new URL(location);
  const values = { q: searched, only: searched && only.checked ? "1" : "", file: file.value };
  for (const [name, value] of Object.entries(values)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  if (searched || file.value) url.hash = "log";
  history.replaceState(null, "", url);
}

async function poll() {
  clearTimeout(timer);
  if (polling) return;
  polling = true;
  const start = performance.now();
  const isPaused = document.hidden || document.getElementById("pause").ariaPressed === "true";
  try {
    for (const pane of shownPanes()) if (!isPaused || !pane.window.file) await pane.poll();
  } finally {
    polling = false;
    const pause = Math.max(SHORTEST_PAUSE_MS, PAUSE_PER_MS_TAKEN * (performance.now() - start));
    if (!document.hidden) timer = setTimeout(poll, Math.min(LONGEST_PAUSE_MS, pause));
  }
}

form.addEventListener("submit", (event) => event.preventDefault());
q.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(search, TYPING_MS);
});
q.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  search();
  step(event.shiftKey ? -1 : 1);
});
for (const button of form.querySelectorAll("[data-step]")) {
  button.addEventListener("click", () => step(Number(button.dataset.step)));
}
further.addEventListener("click", () => shownPanes().forEach((pane) => pane.searchBack()));
only.addEventListener("change", () => {
  for (const pane of panes) pane.setOnlyMatches(only.checked);
  remember();
});
file.addEventListener("change", () => {
  showFiles();
  showCount();
  remember();
  poll();
});
// Among the matches alone, a double click shows one in its place.
for (const pane of panes) {
  pane.parts.rows.addEventListener("dblclick", (event) => {
    if (!searched || !only.checked) return;
    for (const each of panes) each.setCurrent(each === pane ? pane.rows.offsetOf(event.target) : null);
    only.click();
  });
}
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  event.preventDefault();
  q.select();
  q.focus();
});
document.addEventListener("visibilitychange", poll);

const given = new URLSearchParams(location.search);
q.value = (given.get("q") ?? "").slice(0, q.maxLength);
only.checked = given.get("only") === "1";
file.value = given.get("file") ?? "";
file.selectedIndex = Math.max(0, file.selectedIndex);
showFiles();
for (const pane of panes) pane.setOnlyMatches(only.checked);
// The log is taller once it has lines, so the browser's own jump to it fell short.
poll().then(() => location.hash === "#log" && viewer.scrollIntoView());
search();
