// An unbroken part of one log file, or the matches in it, which grows in either direction.

const TIMEOUT_MS = 30000;
let queue = Promise.resolve();

// A page asks one thing at a time, so that it takes one of the browser's six connections at most.
export function inTurn(work) {
  const done = queue.then(work);
  queue = done.catch(() => {});
  return done;
}

export class Refusal extends Error {}

async function ask(url, query) {
  let response, answer;
  try {
    const options = { signal: AbortSignal.timeout(TIMEOUT_MS) };
    response = await fetch(`${url}?${new URLSearchParams(query)}`, options);
    if (response.headers.get("Content-Type")?.includes("json")) answer = await response.json();
  } catch {
    throw new Refusal("The server does not answer. The log goes on from here when it is back.");
  }
  if (response.status === 401) throw new Refusal("You are signed out: reload to sign in.");
  if (!response.ok || !answer) {
    throw new Refusal(answer?.error ?? `The server answered with error ${response.status}.`);
  }
  const number = (value) => Number(value ?? 0);
  return {
    lines: (answer.lines ?? []).map((line) => ({ text: "", ...line, offset: number(line.offset) })),
    start: number(answer.startOffset),
    end: number(answer.endOffset),
    atEnd: Boolean(answer.atEnd),
    file: {
      path: answer.path,
      first: number(answer.firstOffset),
      size: number(answer.sizeBytes),
      ended: Boolean(answer.ended),
      note: answer.note,
    },
  };
}

export class Lines {
  lines = [];
  start = 0;
  end = 0;
  atEnd = false;
  file = null; // As of the latest answer.

  constructor(url, query) {
    this.ask = (place) => ask(url, { ...query, ...place });
  }

  get hasEarlier() {
    return Boolean(this.file) && this.start > this.file.first;
  }

  // A kept tail may yet give way to the file itself.
  get isComplete() {
    return this.atEnd && this.file.ended && !this.file.note;
  }

  async loadTail() {
    Object.assign(this, await this.ask({}));
  }

  async loadAround(offset) {
    Object.assign(this, await this.ask({ after: offset }));
    if (this.hasEarlier) await this.loadEarlier();
  }

  async loadEarlier() {
    const { lines, start, file } = await this.ask({ before: this.start });
    Object.assign(this, { lines: [...lines, ...this.lines], start, file });
  }

  async loadLater() {
    const answer = await this.ask({ after: this.end });
    const isOlderCopy = answer.file.note && answer.file.size <= this.end;
    if (isOlderCopy) {
      Object.assign(this, { file: answer.file, atEnd: true });
    } else if (answer.start !== this.end || answer.file.size < this.end) {
      Object.assign(this, answer); // The file was rotated, or only its tail is left.
    } else {
      const lines = [...this.lines.filter((line) => !line.unfinished), ...answer.lines];
      Object.assign(this, answer, { lines, start: this.start });
    }
  }

  // How many lines there are over the limits, counted from the first or from the last.
  excess({ lines, characters }, fromStart) {
    let count = 0;
    for (const line of fromStart ? this.lines.toReversed() : this.lines) {
      if (count === lines || (characters -= line.text.length) < 0) break;
      count += 1;
    }
    return this.lines.length - count;
  }

  trimStart(limits) {
    const excess = this.excess(limits, true);
    if (excess) Object.assign(this, { start: this.lines[excess].offset, lines: this.lines.slice(excess) });
  }

  trimEnd(limits) {
    const excess = this.excess(limits, false);
    if (!excess) return;
    const end = this.lines.at(-excess).offset;
    Object.assign(this, { end, atEnd: false, lines: this.lines.slice(0, -excess) });
  }
}
