// @ts-check
// Judges how a queue is doing.

const LARGE_LAG_MS = 5 * 60_000;

/** @param {Stats} stats */
const lacksWorker = (stats) => stats.counts.due > 0 && stats.workers === 0;
/** @param {Stats} stats */
const isBehind = (stats) => stats.lag_ms >= LARGE_LAG_MS;

/**
 * The higher its `urgency`, the sooner a queue needs a look.
 * @param {ListedQueue} stats
 * @returns {{word: string, tone: Tone, urgency: number}}
 */
function condition(stats) {
  if (stats.error) return { word: "unreadable", tone: "bad", urgency: Number.MAX_SAFE_INTEGER };
  if (stats.copying) return { word: "copying", tone: "warn", urgency: 2 };
  if (stats.paused) return { word: "paused", tone: "warn", urgency: 2 };
  if (isBehind(stats)) return { word: lacksWorker(stats) ? "no worker" : "behind", tone: "bad", urgency: stats.lag_ms };
  // Only a warning, since a plain `Consumer` may be keeping up.
  if (lacksWorker(stats)) return { word: "no worker", tone: "warn", urgency: 3 };
  if (stats.counts.dead) return { word: "dead tasks", tone: "warn", urgency: 1 };
  return { word: "active", tone: "good", urgency: 0 };
}

/** @param {Stats} stats @param {number} now @returns {[string, Tone]} */
function explainCondition(stats, now) {
  const due = `${countIn(stats, "due")} ${stats.counts.due === 1 ? "task is" : "tasks are"} due`;
  const { tone } = condition(stats);
  if (stats.copying) return ["No task starts until the copy of this queue is finished.", tone];
  if (stats.paused) return [`No task starts until the queue is resumed. ${due}.`, tone];
  if (lacksWorker(stats)) return [`${due}, and no worker is running. A plain Consumer would not be listed.`, tone];
  if (isBehind(stats)) return [`The queue is ${formatLength(stats.lag_ms)} behind. ${due}.`, tone];
  if (stats.next_due_ms === null) return ["No task is waiting.", "quiet"];
  return [`The next waiting task falls due in ${formatLength(Math.max(0, stats.next_due_ms - now))}.`, "quiet"];
}
