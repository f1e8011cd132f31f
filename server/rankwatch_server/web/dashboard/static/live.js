// Keeps a page current by fetching its own address again, and says so when it can't.
import { morph } from "./morph.js";

const SHORTEST_PAUSE_MS = 2000;
// A page that is slow to make is asked for less often, so that it takes a tenth of the time at most.
const PAUSE_PER_MS_TAKEN = 10;
const LONGEST_PAUSE_MS = 15000;
const TIMEOUT_MS = 10000;

const main = document.getElementById("main");
const banner = document.getElementById("stale");
const button = document.getElementById("pause");
let currentAt = new Date();
let paused = false;
let timer = null;
let asking = false;

export function localTime(date) {
  const two = (number) => String(number).padStart(2, "0");
  const clock = [date.getHours(), date.getMinutes(), date.getSeconds()].map(two).join(":");
  if (date.toDateString() === new Date().toDateString()) return clock;
  return `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())} ${clock}`;
}

export function localiseTimes(root) {
  for (const time of root.querySelectorAll("time[datetime]:not([title])")) {
    time.title = time.textContent;
    time.textContent = localTime(new Date(time.dateTime));
  }
}

function show(state, reason = "") {
  button.textContent = state;
  button.dataset.state = state.toLowerCase();
  const text = reason && `${reason} This page shows how things stood at ${localTime(currentAt)}.`;
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !reason;
}

async function fetchPage() {
  let response, text;
  try {
    const options = { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(TIMEOUT_MS) };
    response = await fetch(location.href, options);
    text = await response.text();
  } catch {
    return { reason: "The server does not answer." };
  }
  if (response.status === 401) return { reason: "You are signed out: reload to sign in." };
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!response.ok || !page.getElementById("main")) {
    return { reason: `The server answered with error ${response.status}: reload to see why.` };
  }
  return { page };
}

function apply(page) {
  localiseTimes(page);
  morph(main, page.getElementById("main"));
  document.title = page.title;
  currentAt = new Date();
  document.dispatchEvent(new Event("live:updated"));
}

// Shows another view of this page in place, so that scroll and focus stay.
export async function visit(address) {
  history.replaceState(null, "", address);
  const { page } = await fetchPage();
  if (!page) location.reload();
  else if (location.href === address) apply(page);
}

async function refresh() {
  clearTimeout(timer);
  if (paused || asking || document.hidden || !main.hasAttribute("data-live")) return;
  asking = true;
  const [start, address] = [performance.now(), location.href];
  const { page, reason } = await fetchPage();
  asking = false;
  if (paused) return;
  if (page && location.href === address) apply(page);
  show(page ? "Live" : "Stale", reason);
  button.hidden = !main.hasAttribute("data-live");
  const pause = page ? PAUSE_PER_MS_TAKEN * (performance.now() - start) : 0;
  timer = setTimeout(refresh, Math.min(LONGEST_PAUSE_MS, Math.max(SHORTEST_PAUSE_MS, pause)));
}

localiseTimes(document);
if (main.hasAttribute("data-live")) {
  show("Live");
  button.hidden = false;
  button.addEventListener("click", () => {
    paused = !paused;
    button.setAttribute("aria-pressed", paused);
    if (paused) show("Paused", "Updates are paused.");
    else refresh();
  });
  document.addEventListener("visibilitychange", refresh);
  timer = setTimeout(refresh, SHORTEST_PAUSE_MS);
}
