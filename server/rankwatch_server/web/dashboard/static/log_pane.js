// One file of a log: what is loaded of it, its matches, and when to follow its end.
import { Lines, Refusal, inTurn } from "./log_lines.js";
import { Rows } from "./log_rows.js";

const MOST_SHOWN = { lines: 4000, characters: 1 << 20 };
// A search goes this far back, and as far again each time that the reader asks.
const SEARCH_STEP = { lines: 2000, characters: 1 << 20, bytes: 256 << 20 };
// Further behind than this, a follower skips to the end. What it skips can be loaded.
const FLOOD_BYTES = 128 << 10;

export class Pane {
  matches = null;
  current = null; // The offset of the match that the reader has gone to.
  isSearching = false;
  problem = "";
  #search = "";
  #onlyMatches = false;
  #searchSteps = 0;
  #wantsNewLines = true;

  constructor(element, url, onChange) {
    this.element = element;
    this.onChange = onChange;
    const parts = [...element.querySelectorAll("[data-part]")];
    this.parts = Object.fromEntries(parts.map((part) => [part.dataset.part, part]));
    this.open = (q) => new Lines(url, { file: element.dataset.file, q });
    this.window = this.open("");
    this.rows = new Rows(this.parts.text, this.parts.rows);
    this.parts.earlier.addEventListener("click", () => this.#loadEarlier());
    this.parts.later.addEventListener("click", () => this.#loadLater());
    this.parts.end.addEventListener("click", () => this.#jumpToEnd());
    this.parts.text.addEventListener("scroll", () => this.#describe());
  }

  get #shown() {
    return this.#onlyMatches && this.matches ? this.matches : this.window;
  }

  get #isFollowing() {
    return this.rows.isAtEnd && !this.rows.isSelected();
  }

  async poll() {
    if (!this.window.file || (this.#wantsNewLines && !this.window.isComplete)) {
      await this.#change(() => this.#readNewLines());
    }
    const matches = this.matches;
    if (!matches || this.isSearching || this.rows.isSelected()) return;
    if (!matches.file) await this.searchBack();
    else if (!matches.isComplete) {
      await this.#change(() => matches.loadLater().then(() => matches.trimStart(this.#mostMatches)));
    }
  }

  async #readNewLines() {
    const part = this.window;
    const last = part.lines.at(-1);
    const mayDrop = () => this.#shown !== part || this.#isFollowing;
    if (!part.file) return part.loadTail();
    if (last?.unfinished && this.rows.isSelected(this.rows.rowAt(last.offset))) return;
    if (!mayDrop() && part.excess(MOST_SHOWN, true)) return;
    do {
      await part.loadLater();
      if (mayDrop() && part.file.size - part.end > FLOOD_BYTES && !part.atEnd) await part.loadTail();
    } while (!part.atEnd && mayDrop() && !part.excess(MOST_SHOWN, true));
    if (mayDrop()) part.trimStart(MOST_SHOWN);
  }

  setSearch(search) {
    this.#search = search;
    this.#searchSteps = 0;
    this.matches = search ? this.open(search) : null;
    this.current = null;
    this.isSearching = false;
    this.#draw();
    if (search) this.searchBack();
  }

  setOnlyMatches(only) {
    this.#onlyMatches = only;
    this.#draw();
    if (this.current === null) this.rows.scrollToEnd();
    else this.goTo(this.current);
  }

  get #mostMatches() {
    const steps = Math.max(1, this.#searchSteps);
    return { lines: steps * SEARCH_STEP.lines, characters: steps * SEARCH_STEP.characters };
  }

  // From the end, since the latest matches matter most.
  async searchBack() {
    const matches = this.matches;
    if (this.isSearching || (matches.file && !matches.hasEarlier)) return;
    this.isSearching = true;
    this.#searchSteps = matches.file ? this.#searchSteps + 1 : 1;
    const isWanted = () => matches === this.matches;
    const load = () => isWanted() && (matches.file ? matches.loadEarlier() : matches.loadTail());
    let from = matches.file && matches.start;
    while ((await this.#change(load)) && isWanted() && matches.hasEarlier) {
      from ??= matches.end;
      if (from - matches.start > SEARCH_STEP.bytes || matches.excess(this.#mostMatches, true)) break;
    }
    if (!isWanted()) return;
    matches.trimStart(this.#mostMatches);
    this.isSearching = false;
    this.#draw();
  }

  async goTo(offset) {
    this.current = offset;
    if (!this.rows.rowAt(offset)) {
      await this.#change(() => this.window.loadAround(offset));
      this.#wantsNewLines = this.window.atEnd;
    }
    this.#draw();
    const row = this.rows.rowAt(offset);
    if (row) this.rows.scrollTo(row);
  }

  setCurrent(offset) {
    this.current = offset;
    this.rows.markCurrent(offset);
  }

  async #loadEarlier() {
    if (this.#shown === this.matches) return this.searchBack();
    await this.#change(async () => {
      await this.window.loadEarlier();
      if (this.window.excess(MOST_SHOWN, false)) this.#wantsNewLines = false;
      this.window.trimEnd(MOST_SHOWN);
    });
  }

  #loadLater() {
    const load = async () => {
      await this.window.loadLater();
      this.window.trimStart(MOST_SHOWN);
      this.#wantsNewLines = this.window.atEnd;
    };
    return this.#change(load, { mayFollow: false });
  }

  async #jumpToEnd() {
    if (!this.window.atEnd) await this.#change(() => this.window.loadTail());
    this.#wantsNewLines = true;
    this.rows.scrollToEnd();
    this.#describe();
  }

  // Returns whether it worked.
  #change(load, options) {
    return inTurn(async () => {
      try {
        await load();
        this.problem = "";
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        this.problem = error.message;
      }
      this.#draw(options);
      return !this.problem;
    });
  }

  #draw({ mayFollow = true } = {}) {
    const follows = mayFollow && this.#isFollowing;
    const shown = this.#shown;
    this.rows.holdingPlace(() => {
      this.parts.text.hidden = !shown.lines.length && !shown.hasEarlier;
      this.parts.earlier.hidden = !shown.hasEarlier;
      this.parts.later.hidden = shown.atEnd || shown === this.matches;
      this.rows.draw(shown.lines, this.#search);
    });
    this.rows.markCurrent(this.current);
    const note = this.problem || this.window.file?.note || "";
    setText(this.parts.note, note.charAt(0).toUpperCase() + note.slice(1));
    this.parts.note.hidden = !note;
    if (follows) this.rows.scrollToEnd();
    this.#describe();
    this.onChange();
  }

  #describe() {
    const isAtEnd = this.rows.isAtEnd && this.parts.later.hidden;
    this.parts.end.hidden = isAtEnd || this.parts.text.hidden;
    // Only a pane that stays empty gives up its room: one that shrank again would stop following.
    const { file } = this.window;
    this.parts.text.toggleAttribute("data-final", Boolean(file?.ended || file?.note));
    this.parts.state.title = this.window.file?.path ?? "";
    setText(this.parts.state, this.#state(isAtEnd));
  }

  #state(isAtEnd) {
    const file = this.window.file;
    if (!file) return this.problem ? "" : "Loading…";
    if (this.problem) return "Not current";
    if (this.#shown === this.matches && !this.matches.lines.length) {
      return this.isSearching ? "Searching…" : "No matches";
    }
    if (file.note) return this.parts.text.hidden ? "The kept copy is empty" : "Kept copy";
    if (this.parts.text.hidden) return file.ended ? "Nothing was written" : "Nothing written yet";
    if (file.ended) return "Ended";
    return isAtEnd ? "Following" : "Not following";
  }
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}
