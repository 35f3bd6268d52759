// @ts-check
// Whatever is in view is read again and again by a feed. The page is "live" only while all of them are answered.

const POLL_EVERY_MS = 2_000;
const LATE_AFTER_MS = 6_000;
const STALE_AFTER_MS = 10_000;
/** These are answers about one thing, which its view explains. They say nothing of the connection. */
const REFUSALS = ["not_found", "invalid_input", "incompatible"];

/** @type {Set<Feed>} */
const feeds = new Set();

class Feed {
  /** When it last had an answer. */
  heardAt = 0;
  startedAt = Date.now();
  /** @type {Failure | null} */
  failure = null;
  /** What an answer said was missing from it. */
  gap = "";
  /** Its newest answer from the server's cache, if it reads one. @type {{answer: {now_ms: number}, cameAt: number} | undefined} */
  shared;
  /** Set by `read` when its view says how old it is, and reading again would cost too much. */
  isResting = false;
  #round = new AbortController();
  #timer = 0;

  /**
   * @param {AbortSignal} closed Ends the feed.
   * @param {(signal: AbortSignal, feed: Feed) => Promise<void>} read Gets and shows its part.
   * @param {(failure: Failure, feed: Feed) => void} explain
   */
  constructor(closed, read, explain = () => {}) {
    this.read = read;
    this.explain = explain;
    feeds.add(this);
    closed.addEventListener("abort", () => {
      feeds.delete(this);
      this.rest();
    });
    this.refresh();
  }

  /** Drops the read that is under way, so that an older answer never follows a newer one. */
  rest() {
    this.isResting = true;
    this.#round.abort();
    clearTimeout(this.#timer);
  }

  async refresh() {
    this.rest();
    this.isResting = false;
    this.#round = new AbortController();
    const { signal } = this.#round;
    try {
      await this.read(signal, this);
      this.heard();
    } catch (thrown) {
      if (signal.aborted) return;
      const failure = Failure.of(thrown);
      this.explain(failure, this);
      if (REFUSALS.includes(failure.kind)) this.heard();
      else this.failure = failure;
    }
    showConnection();
    if (!signal.aborted && !this.isResting) this.#timer = setTimeout(() => document.hidden || this.refresh(), POLL_EVERY_MS);
  }

  heard() {
    this.heardAt = Date.now();
    this.failure = null;
  }
}

function refreshActiveFeeds() {
  for (const feed of feeds) if (!feed.isResting) feed.refresh();
}

/** @returns {[word: string, tone: Tone, explanation: string]} */
function connectionState() {
  const active = [...feeds].filter((feed) => !feed.isResting);
  const behind = active.filter((feed) => feed.failure || Date.now() - (feed.heardAt || feed.startedAt) > LATE_AFTER_MS);
  const oldest = Math.min(...behind.map((feed) => feed.heardAt || Infinity));
  const age = oldest < Infinity ? ` What is shown may be as old as ${formatTime(oldest)}.` : "";
  const failure = behind.find((feed) => feed.failure)?.failure;
  if (failure) {
    const word = { lost: "server lost", unavailable: "store unavailable" }[failure.kind] ?? "error";
    return [word, "bad", sentence(failure.message) + age];
  }
  if (behind.length) return ["waiting", "warn", `Waiting for the server.${age}`];
  const gap = active.find((feed) => feed.gap)?.gap;
  if (gap) return ["shard unavailable", "bad", gap];
  const stale = active.flatMap(({ shared }) => (shared && Date.now() - shared.cameAt > STALE_AFTER_MS ? [shared.answer.now_ms] : []));
  if (stale.length) return [`as of ${formatTime(Math.min(...stale)).slice(-8)}`, "warn", ""];
  return active.every((feed) => feed.heardAt) ? ["live", "good", ""] : ["loading", "quiet", ""];
}

function showConnection() {
  const [word, tone, explanation] = connectionState();
  say($("connection"), word, tone);
  say($("outage"), explanation, tone);
}

setInterval(() => document.hidden || showConnection(), 1_000);
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  showConnection();
  refreshActiveFeeds();
});
