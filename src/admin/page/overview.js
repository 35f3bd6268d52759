// @ts-check
// The table of every queue.

const NUMBER_COLUMNS = /** @type {const} */ (["lag", "workers", ...STATES]);

/** @param {ListedQueue} stats @param {string} column */
function sortValue(stats, column) {
  if (column === "state") return condition(stats).urgency;
  if (stats.error || column === "queue") return -1;
  if (column === "lag") return stats.lag_ms;
  if (column === "workers") return stats.workers ?? -1;
  return stats.counts[/** @type {State} */ (column)];
}

/** Names go up, and all else goes down, unless the place reverses that. @param {Place} place */
function sortOf({ sort = "" }) {
  const column = ["queue", ...NUMBER_COLUMNS].find((name) => name === sort.replace("-", "")) ?? "state";
  return { column, isReversed: sort.startsWith("-") };
}

const compareNames = new Intl.Collator("en", { numeric: true }).compare;

/** @param {ListedQueue[]} queues @param {Place} place */
function arrangeQueues(queues, place) {
  const { column, isReversed } = sortOf(place);
  const part = (place.name ?? "").trim().toLowerCase();
  const shown = queues.filter(({ name }) => name.toLowerCase().includes(part));
  shown.sort((a, b) => sortValue(b, column) - sortValue(a, column) || compareNames(a.name, b.name));
  return isReversed ? shown.reverse() : shown;
}

/** The message of a queue that an answer lacks because its shard is down. */
const ON_LOST_SHARD = "unavailable";

/** @param {ListedQueue} listed @returns {Row<ListedQueue>} */
function newQueueRow({ name }) {
  const state = cell("state", "");
  const numbers = NUMBER_COLUMNS.map((label) => cell("number", label));
  const node = element("tr", {}, cell("name", "", link(addressOf({ queue: name }), name)), state, ...numbers);
  /** @param {ListedQueue | null} stats */
  const fill = (stats) => {
    const { word, tone } = stats ? condition(stats) : { word: "deleted", tone: /** @type {Tone} */ ("quiet") };
    say(state, stats?.error?.message === ON_LOST_SHARD ? ON_LOST_SHARD : word, tone);
    node.dataset.condition = tone;
    NUMBER_COLUMNS.forEach((column, index) => {
      const number = numbers[index];
      if (!stats || stats.error) say(number, "–", "quiet");
      else if (column === "lag") say(number, formatLength(stats.lag_ms), isBehind(stats) ? "bad" : stats.lag_ms ? "" : "quiet");
      else if (column === "workers") say(number, stats.workers === null ? "unknown" : formatCount(stats.workers), lacksWorker(stats) ? tone : stats.workers ? "" : "quiet");
      else say(number, countIn(stats, column), !stats.counts[column] ? "quiet" : column === "dead" ? "bad" : "");
    });
  };
  return { node, fill };
}

/** @param {ListedQueue[]} queues @param {number} time */
function sampleQueues(queues, time) {
  const total = { time, backlog: 0, lag: 0 };
  for (const stats of queues) {
    if (stats.error) continue;
    addSample(stats.name, { time, backlog: stats.counts.due, lag: stats.lag_ms });
    total.backlog += stats.counts.due;
    total.lag = Math.max(total.lag, stats.lag_ms);
  }
  addSample(null, total);
  const names = new Set(queues.map(({ name }) => name));
  for (const name of histories.keys()) if (name !== null && !names.has(name)) histories.delete(name);
}

/** @param {View} view @param {Place} place */
function showSortHeadings(view, place) {
  const { column, isReversed } = sortOf(place);
  for (const heading of view.root.querySelectorAll("th")) {
    const name = heading.dataset.column;
    const isSorted = name === column;
    heading.ariaSort = isSorted ? ((name === "queue") !== isReversed ? "ascending" : "descending") : null;
    pick(heading, "a", HTMLAnchorElement).href = addressOf({ ...place, sort: isSorted && !isReversed ? `-${name}` : name });
  }
}

/** @param {View} view */
function openOverview(view) {
  const drawCharts = addCharts(view, null);
  const rows = new Rows(view.$("queue-rows"), ({ name }) => name, newQueueRow);
  const field = pick(view.root, "#filter", HTMLInputElement);
  /** @type {ListedQueue[]} */
  let queues = [];

  /** @param {boolean} [isHeld] */
  const showRows = (isHeld) => {
    const isOutOfOrder = rows.show(arrangeQueues(queues, currentPlace()), isHeld);
    setText(view.$("caption"), isOutOfOrder ? HELD : rows.isEmpty && queues.length ? "No queue has that in its name." : "");
  };
  view.follow = (place) => {
    field.value = place.name ?? "";
    showSortHeadings(view, place);
    showRows(false);
  };
  field.addEventListener("input", () => {
    history.replaceState(null, "", addressOf({ ...currentPlace(), name: field.value }));
    view.follow(currentPlace());
  });

  view.watch(
    async (signal, feed) => {
      const { now_ms, queues: listed, unreachable } = await getShared("stats", undefined, signal, feed);
      const lost = unreachable ? queues.filter(({ name }) => !listed.some((other) => other.name === name)) : [];
      queues = [...listed, ...lost.map(({ name }) => ({ name, error: { message: ON_LOST_SHARD } }))];
      feed.gap = unreachable ? sentence(`some queues are not shown: ${unreachable.map(({ message }) => message).join("; ")}`) : "";
      sampleQueues(queues, now_ms);
      drawCharts();
      showRows();
      const troubled = queues.filter((stats) => condition(stats).urgency).length;
      const summary = `${plural(queues.length, "queue")}, ${troubled ? `${formatCount(troubled)} to look at` : "all active"}, as of ${formatTime(now_ms)}`;
      say(view.$("summary"), queues.length || unreachable ? summary : "No queue has been added to yet.", "quiet");
    },
    (failure, feed) => feed.heardAt || say(view.$("summary"), `The queues could not be read: ${failure.message}.`, "bad"),
  );
}
