// Follows the address, polls the stats, and says when the server is lost.

const POLL_EVERY_MS = 2_000;
/** After a change, the server's cache may be out of date for about this long. */
const FRESH_AFTER_CHANGE_MS = 10_000;

let latestRequest = 0;
let freshUntil = 0;
let lastAnswered;
let knowsAccess = false;

async function refreshStats({ isFresh = false } = {}) {
  const [{ queue }, number] = [place(), ++latestRequest];
  if (isFresh) freshUntil = Date.now() + FRESH_AFTER_CHANGE_MS;
  try {
    if (!knowsAccess) showAccess(await get("access"));
    const answer = await get("stats", queue === null ? { cached: true } : { queue, cached: Date.now() > freshUntil });
    if (number !== latestRequest) return;
    (queue === null ? showOverview : showQueue)(answer);
    drawCharts(queue);
    lastAnswered = Date.now();
    showConnection(null, answer.unreachable);
  } catch (failure) {
    if (number === latestRequest) showConnection(failure);
  }
}

function showAccess({ allows_changes }) {
  knowsAccess = true;
  document.body.classList.toggle("can-change", allows_changes);
  $("access").hidden = allows_changes;
}

/** `unreachable` has a failure for each shard of a Redis Cluster that is down. */
function showConnection(failure, unreachable) {
  const missing = unreachable ? sentence(`some queues are not shown: ${unreachable.map(({ message }) => message).join("; ")}`) : "";
  const word = !failure ? (missing ? "shard unavailable" : "live") : { lost: "server lost", unavailable: "store unavailable" }[failure.kind] ?? "error";
  const age = lastAnswered ? ` Nothing has been updated since ${formatTime(lastAnswered)}.` : "";
  setText($("connection"), word);
  $("connection").className = failure || missing ? "bad" : "good";
  setText($("outage"), failure ? sentence(failure.message) + age : missing);
  document.body.classList.toggle("is-stale", Boolean(failure));
  // The server may come back with other settings.
  if (failure) knowsAccess = false;
}

function enter() {
  const { queue, state } = place();
  const isNewPlace = queue !== listing.queue;
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  document.body.classList.toggle("has-queue", queue !== null);
  document.title = queue === null ? "duewheel" : `${queue} · duewheel`;
  setText($("title"), queue ?? "Queues");
  if (queue === null) listing = { queue };
  else enterQueue({ queue, state });
  if (!isNewPlace) return;
  setText($("summary"), " ");
  drawCharts(queue);
  $("title").focus();
  return refreshStats();
}

addEventListener("hashchange", enter);
await enter();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, POLL_EVERY_MS));
  if (!document.hidden) await refreshStats();
}
