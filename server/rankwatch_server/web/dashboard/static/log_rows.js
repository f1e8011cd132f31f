// Draws a log's lines as text. Rows that stay are not touched, so a selection stays too.

const NEAR_END_PX = 8;
const MOST_MARKS_A_ROW = 50;

export class Rows {
  #drawn = new Map(); // By offset: { row, text }.
  #search = "";

  constructor(scroller, parent) {
    this.scroller = scroller;
    this.parent = parent;
  }

  get isAtEnd() {
    const { scrollHeight, scrollTop, clientHeight } = this.scroller;
    return scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
  }

  isSelected(node = this.parent) {
    const selection = getSelection();
    return Boolean(node) && !selection.isCollapsed && selection.containsNode(node, true);
  }

  rowAt(offset) {
    return this.#drawn.get(offset)?.row;
  }

  scrollToEnd() {
    this.scroller.scrollTop = this.scroller.scrollHeight;
  }

  // Only the log scrolls, and the page only if the row would still be out of sight.
  scrollTo(row) {
    this.scroller.scrollTop = row.offsetTop - this.scroller.clientHeight / 2;
    row.scrollIntoView({ block: "nearest" });
  }

  // Whatever `change` adds or removes, the row at the top stays where the reader has it.
  holdingPlace(change) {
    const top = this.scroller.scrollTop;
    const anchor = [...this.parent.children].find((row) => row.offsetTop + row.offsetHeight > top);
    const before = anchor?.offsetTop;
    change();
    if (anchor?.isConnected && anchor.offsetTop !== before) {
      this.scroller.scrollTop = top + anchor.offsetTop - before;
    }
  }

  draw(lines, search) {
    const pattern = search && new RegExp(search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
    const wanted = new Set(lines.map((line) => line.offset));
    for (const [offset, { row }] of this.#drawn) {
      if (!wanted.has(offset) && this.#drawn.delete(offset)) row.remove();
    }
    let next = this.parent.firstChild;
    for (const line of lines) {
      const old = this.#drawn.get(line.offset);
      const row = old?.row ?? this.parent.insertBefore(document.createElement("div"), next);
      if (old?.text !== line.text || search !== this.#search) {
        row.replaceChildren(...marked(line.text, pattern));
        this.#drawn.set(line.offset, { row, text: line.text });
      }
      row.classList.toggle("continues", Boolean(line.continues));
      next = row.nextSibling;
    }
    this.#search = search;
  }

  offsetOf(target) {
    return [...this.#drawn].find(([, { row }]) => row.contains(target))?.[0];
  }

  markCurrent(offset) {
    this.parent.querySelector("[aria-current]")?.removeAttribute("aria-current");
    this.rowAt(offset)?.setAttribute("aria-current", "true");
  }
}

function marked(text, pattern) {
  const pieces = [];
  let done = 0;
  for (const match of pattern ? text.matchAll(pattern) : []) {
    if (pieces.length >= 2 * MOST_MARKS_A_ROW) break;
    const mark = document.createElement("mark");
    mark.textContent = match[0];
    pieces.push(text.slice(done, match.index), mark);
    done = match.index + match[0].length;
  }
  return [...pieces, text.slice(done) || (done ? "" : "\n")];
}
