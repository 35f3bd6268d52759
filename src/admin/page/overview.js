// The table of every queue.

const queueRows = new Map();
const queueTable = $("queues").tBodies[0];

function newQueueRow(name) {
  const link = element("a", { href: linkTo({ queue: name }), textContent: name, title: name });
  const numbers = ["lag", ...STATES].map((label) => cell("number", label));
  const row = element("tr", { hidden: !matchesFilter(name) }, cell("name", "", link), cell("", ""), ...numbers);
  queueRows.set(name, row);
  return queueTable.appendChild(row);
}

function fillQueueRow(row, stats, [word, className]) {
  const [, state, ...numbers] = row.cells;
  const texts = stats?.counts ? [formatLength(stats.lag_ms), ...STATES.map((name) => countIn(stats, name))] : [];
  setText(state, word);
  state.className = className;
  numbers.forEach((number, index) => setText(number, texts[index] ?? "–"));
  numbers.at(-1).classList.toggle("bad", stats?.counts?.dead > 0);
}

function showOverview({ now_ms, queues, unreachable }) {
  const total = { time: now_ms, backlog: 0, lag: 0 };
  for (const stats of queues) {
    fillQueueRow(queueRows.get(stats.name) ?? newQueueRow(stats.name), stats, condition(stats));
    if (stats.error) continue;
    addSample(stats.name, { time: now_ms, backlog: stats.counts.due, lag: stats.lag_ms });
    total.backlog += stats.counts.due;
    total.lag = Math.max(total.lag, stats.lag_ms);
  }
  addSample(null, total);
  arrangeQueueRows(queues.map((stats) => stats.name), !unreachable);
  const paused = queues.filter((stats) => stats.paused).length;
  const count = `${formatCount(queues.length)} ${queues.length === 1 ? "queue" : "queues"}, ${formatCount(paused)} paused`;
  setText($("summary"), queues.length || unreachable ? `${count}, as of ${formatTime(now_ms)}` : "No queue has been added to yet.");
}

/** While someone is using the table, a new queue waits at its end and a deleted one keeps its row.
 * So does one that is missing from a list that is not whole. */
function arrangeQueueRows(names, isWhole) {
  const listed = new Set(names);
  const isInUse = $("queues").matches(":hover, :focus-within");
  for (const [name, row] of queueRows) {
    if (listed.has(name)) continue;
    fillQueueRow(row, null, isWhole ? ["deleted", "quiet"] : ["unavailable", "bad"]);
    if (isInUse || !isWhole) continue;
    row.remove();
    queueRows.delete(name);
    histories.delete(name);
  }
  const [wanted, shown] = [names.map((name) => queueRows.get(name)), [...queueTable.rows]];
  if (!isInUse && isWhole && wanted.some((row, index) => row !== shown[index])) queueTable.append(...wanted);
}

function matchesFilter(name) {
  return name.toLowerCase().includes($("filter").value.trim().toLowerCase());
}

$("filter").addEventListener("input", () => {
  for (const [name, row] of queueRows) row.hidden = !matchesFilter(name);
});

