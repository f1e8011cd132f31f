// Sets the charts' time axes in the reader's zone, and shows values under the pointer or the keys.
import { localTime } from "./live.js";

const WIDTH = 10000;
// How far past its end, or from a mark, the pointer still counts as on it.
const NEAR = 150;
const [MINUTE, HOUR, DAY] = [60, 3600, 86400];

const tip = Object.assign(document.createElement("div"), { className: "chart-tip", hidden: true });
tip.setAttribute("role", "status");
document.body.append(tip);
let pointed = null;

function shape(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

function periodOf(element) {
  const { start, end, step } = element.closest(".chart-grid").dataset;
  return { start: Number(start), end: Number(end), step: Number(step) };
}

function* roundTimes({ start, end, step }) {
  const east = (time) => -new Date(time * 1000).getTimezoneOffset() * MINUTE;
  const first = Math.ceil((start + east(start)) / step) * step;
  for (let local = first; local - east(start) <= end; local += step) {
    // Over hours, ticks follow the clock when summer time begins or ends.
    const time = local - east(step > HOUR ? local - east(start) : start);
    if (start <= time && time <= end) yield time;
  }
}

function tickText(date, step) {
  if (step >= DAY || (step >= HOUR && date.getHours() === 0)) {
    return date.toLocaleDateString("en-US", { month: "short", day: "numeric" });
  }
  return date.toTimeString().slice(0, step < MINUTE ? 8 : 5);
}

function setTimeAxes() {
  for (const axis of document.querySelectorAll(".chart .times")) {
    const period = periodOf(axis);
    const ticks = [...roundTimes(period)].flatMap((time) => {
      const x = `${(100 * (time - period.start)) / (period.end - period.start)}%`;
      const text = tickText(new Date(time * 1000), period.step);
      return [
        shape("line", { class: "rule", x1: x, x2: x, y2: "100%" }),
        shape("text", { x, y: "100%", dy: 16 }, text),
      ];
    });
    axis.replaceChildren(...ticks);
    const ends = [period.start, period.end].map((time) => localTime(new Date(time * 1000)));
    axis.closest(".charts").querySelector(".chart-zone").textContent = ends.join(" to ");
  }
}

function stretchesOf(line) {
  return line.dataset.readings.split(";").map((stretch) =>
    stretch.split("|").map((point) => {
      const [x, text] = point.split(":");
      return { x: Number(x), text };
    }),
  );
}

// Undefined in a gap.
function pointAt(line, x) {
  const covers = (points) => points[0].x - NEAR <= x && x <= points.at(-1).x + NEAR;
  const nearer = (best, point) => (best && Math.abs(best.x - x) < Math.abs(point.x - x) ? best : point);
  return stretchesOf(line).filter(covers).flat().reduce(nearer, undefined);
}

function describe(plot, x) {
  const lines = [...plot.querySelectorAll(".line")];
  const points = lines.map((line) => pointAt(line, x));
  const at = lines.length === 1 && points[0] ? points[0].x : x;
  const { start, end } = periodOf(plot);
  const marks = [...plot.querySelectorAll(".mark")].filter((mark) => Math.abs(mark.dataset.x - x) <= NEAR);
  const texts = [
    localTime(new Date((start + ((end - start) * at) / WIDTH) * 1000)),
    ...lines.map((line, i) => [line.dataset.name, points[i]?.text ?? "no data"].filter(Boolean).join(": ")),
    ...marks.slice(-3).map((mark) => mark.dataset.details),
  ];
  return { at, texts };
}

function showTip() {
  for (const cursor of document.querySelectorAll(".chart .cursor")) cursor.remove();
  tip.hidden = !pointed?.plot.isConnected;
  if (tip.hidden) return;
  const { at, texts } = describe(pointed.plot, pointed.x);
  const x = `${(100 * at) / WIDTH}%`;
  for (const svg of pointed.plot.closest(".chart-grid").querySelectorAll(".plot > svg")) {
    svg.append(shape("line", { class: "cursor", x1: x, x2: x, y2: "100%" }));
  }
  if (tip.textContent !== texts.join("")) {
    const paragraph = (textContent) => Object.assign(document.createElement("p"), { textContent });
    tip.replaceChildren(...texts.map(paragraph));
  }
  const box = areaOf(pointed.plot);
  const left = box.left + (box.width * at) / WIDTH;
  tip.style.left = "0";
  tip.style.left = `${Math.max(4, at > WIDTH / 2 ? left - tip.offsetWidth - 12 : left + 12)}px`;
  tip.style.top = `${Math.max(4, Math.min(box.top, innerHeight - tip.offsetHeight - 4))}px`;
}

const areaOf = (plot) => plot.firstElementChild.getBoundingClientRect();

function point(plot, x) {
  pointed = plot && { plot, x: Math.max(0, Math.min(WIDTH, x)) };
  showTip();
}

function singleOut(item) {
  for (const line of document.querySelectorAll(".chart .faded")) line.classList.remove("faded");
  item?.closest(".chart").querySelectorAll(".line").forEach((line, index) => {
    line.classList.toggle("faded", item.parentElement.children[index] !== item);
  });
}

function followPointer({ target, clientX }) {
  const plot = target.closest?.(".plot");
  const box = plot && areaOf(plot);
  if (plot || pointed) point(plot, box && (WIDTH * (clientX - box.left)) / box.width);
  singleOut(target.closest?.(".chart-legend li"));
}

function followKeys(event) {
  const plot = event.target.closest?.(".plot");
  if (!plot) return;
  if (event.key === "Escape") return point(null);
  const stops = [
    ...[...plot.querySelectorAll(".line")].flatMap(stretchesOf).flat().map(({ x }) => x),
    ...[...plot.querySelectorAll(".mark")].map((mark) => Number(mark.dataset.x)),
  ].sort((a, b) => a - b);
  const now = pointed?.plot === plot ? pointed.x : Infinity;
  const next = {
    ArrowLeft: stops.findLast((x) => x < now) ?? stops[0],
    ArrowRight: stops.find((x) => x > now) ?? stops.at(-1),
    Home: stops[0],
    End: stops.at(-1),
  }[event.key];
  if (next === undefined) return;
  event.preventDefault();
  point(plot, next);
}

document.addEventListener("pointermove", followPointer);
document.addEventListener("pointerdown", followPointer);
document.addEventListener("keydown", followKeys);
document.addEventListener("focusout", ({ target }) => target === pointed?.plot && point(null));
document.addEventListener("scroll", showTip, { passive: true });
document.addEventListener("live:updated", () => {
  setTimeAxes();
  showTip();
  singleOut(document.querySelector(".chart-legend li:hover"));
});
setTimeAxes();
