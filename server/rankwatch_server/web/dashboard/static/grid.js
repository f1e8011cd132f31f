// The rank grid: one tab stop with arrow keys, a tip with a cell's figures, and switching in place.
import { visit } from "./live.js";

const MARGIN_PX = 10;
const find = (selector) => document.querySelector(selector);
const itemAt = (event) => event.target.closest?.("#rank-grid a");
let tipped = null;
let stop = null;

function element(name, text) {
  return Object.assign(document.createElement(name), { textContent: text });
}

function tipContent(item) {
  const host = item.closest(".rank-node").querySelector(".host").ariaLabel;
  if (item.matches(".host")) return [element("b", `Node ${host}`)];
  const [name, ...figures] = item.ariaLabel.split("; ");
  const list = Object.assign(element("dl", ""), { className: "fields" });
  for (const [key, value] of [["Node", host], ...figures.map((pair) => pair.split(": "))]) {
    list.append(element("dt", key), element("dd", value));
  }
  return [element("b", name), list];
}

function showTip(item) {
  const tip = find("#rank-tip");
  tipped = item?.isConnected ? item : null;
  if (tip) tip.hidden = !tipped;
  if (!tip || !tipped) return;
  tip.replaceChildren(...tipContent(item));
  const box = item.getBoundingClientRect();
  const furthest = document.documentElement.clientWidth - tip.offsetWidth - MARGIN_PX;
  const below = box.bottom + MARGIN_PX;
  const fits = below + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(MARGIN_PX, Math.min(box.left, furthest))}px`;
  tip.style.top = `${fits ? below : box.top - MARGIN_PX - tip.offsetHeight}px`;
}

function moveStop(item) {
  for (const other of document.querySelectorAll('#rank-grid [tabindex="0"]')) other.tabIndex = -1;
  stop = item;
  item.tabIndex = 0;
}

// In the closest row, and there in the closest column.
function nearest(cells, item) {
  const from = item.getBoundingClientRect();
  const distances = cells.map((cell) => {
    const box = cell.getBoundingClientRect();
    return Math.round(Math.abs(box.top - from.top)) * innerWidth + Math.abs(box.left - from.left);
  });
  return cells[distances.indexOf(distances.reduce((a, b) => Math.min(a, b), Infinity))];
}

function neighbour(item, key) {
  const items = [...document.querySelectorAll("#rank-grid a")];
  const [at, top] = [items.indexOf(item), item.getBoundingClientRect().top];
  const cellsWhere = (test) =>
    items.filter((each) => each.matches(".cell") && test(each.getBoundingClientRect().top));
  const moves = {
    ArrowLeft: () => items[at - 1],
    ArrowRight: () => items[at + 1],
    ArrowUp: () => nearest(cellsWhere((y) => y < top - 1), item),
    ArrowDown: () => nearest(cellsWhere((y) => y > top + 1), item),
    Home: () => items[1],
    End: () => items.at(-1),
  };
  return key in moves ? (moves[key]() ?? item) : null;
}

function seek() {
  const rank = find("#rank-wanted")?.valueAsNumber;
  const cell = Number.isInteger(rank) ? find(`#rank-grid .cell[href$="/ranks/${rank}"]`) : null;
  find("#rank-grid .sought")?.classList.remove("sought");
  cell?.classList.add("sought");
  return cell;
}

document.addEventListener("pointerover", (event) => showTip(itemAt(event)));
document.addEventListener("focusout", (event) => itemAt(event) === tipped && showTip(null));
document.addEventListener("scroll", () => showTip(tipped), { passive: true });
document.addEventListener("focusin", (event) => {
  const item = itemAt(event);
  if (item) moveStop(item);
  showTip(item);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") showTip(null);
  const isPlain = !(event.altKey || event.metaKey || event.ctrlKey);
  const next = isPlain && itemAt(event) && neighbour(itemAt(event), event.key);
  if (!next) return;
  event.preventDefault();
  next.focus();
});
document.addEventListener("input", (event) => {
  if (event.target.id !== "rank-wanted") return;
  const cell = seek();
  if (cell) moveStop(cell);
  showTip(cell);
});
document.addEventListener("click", (event) => {
  const link = event.target.closest("#ranks .tabs a");
  if (!link || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  visit(link.href);
});
document.addEventListener("live:updated", () => {
  if (stop?.isConnected) moveStop(stop);
  seek();
  showTip(tipped);
});
