// One queue: its counts, a page of its tasks, and the changes to all of them.
// The tasks are loaded only when asked for, so no row ever moves by itself.

const taskRows = new Map();
const stateLinks = new Map(STATES.map((state) => [state, element("a", {}, state, element("b"))]));
$("states").prepend(...stateLinks.values());

/** What is shown. `cursors` has that of each page so far, and `next` that of the one to come. */
let listing = {};

function enterQueue({ queue, state }) {
  const isSameQueue = queue === listing.queue;
  listing = { queue, state, cursors: [], next: null, stats: isSameQueue ? listing.stats : null };
  for (const [name, link] of stateLinks) {
    link.href = linkTo({ queue, state: name });
    link.ariaCurrent = String(name === state);
    if (!isSameQueue) setText(link.lastChild, "–");
  }
  $("schedules-link").href = linkTo({ queue, state: "schedules" });
  $("schedules-link").ariaCurrent = String(state === "schedules");
  $("schedules").hidden = true;
  if (!isSameQueue) setText($("queue-state"), "…");
  $("revive-all").hidden = state !== "dead";
  $("purge").hidden = !STATES.includes(state);
  setText($("purge"), `Purge ${state}`);
  showTasks([], "Loading…");
  if (state) loadPage([null]).catch((failure) => setText($("page"), sentence(failure.message)));
}

function showQueue({ now_ms, queues: [stats] }) {
  listing.stats = stats;
  addSample(stats.name, { time: now_ms, backlog: stats.counts.due, lag: stats.lag_ms });
  for (const [state, link] of stateLinks) setText(link.lastChild, countIn(stats, state));
  const [word, className] = condition(stats);
  setText($("queue-state"), word);
  $("queue-state").className = `badge in-queue ${className}`;
  setText($("pause"), stats.paused ? "Resume" : "Pause");
  const wait = stats.next_due_ms && formatLength(Math.max(0, stats.next_due_ms - now_ms));
  setText($("summary"), wait ? `The next waiting task falls due in ${wait}.` : "No task is waiting.");
  if (!listing.state) {
    // Opens on the tasks that most need a look.
    const state = ["dead", "due", "waiting", "leased", "done"].find((name) => stats.counts[name]) ?? "waiting";
    location.replace(linkTo({ queue: stats.name, state }));
  }
}

async function loadPage(cursors) {
  if (listing.state === "schedules") return loadSchedules(cursors);
  const asked = listing;
  const cursor = cursors.at(-1);
  const page = await get("tasks", { queue: asked.queue, state: asked.state, brief: true, ...(cursor && { cursor }) });
  if (asked !== listing) return;
  Object.assign(listing, { cursors, next: page.next });
  const none = cursors.length > 1 ? "No more tasks" : `No ${asked.state} tasks`;
  showTasks(page.tasks, page.tasks.length || page.next ? `Page ${cursors.length}` : none);
}

function showTasks(tasks, caption) {
  taskRows.clear();
  $("tasks").tBodies[0].replaceChildren(...tasks.map(newTaskRow));
  $("tasks").hidden = tasks.length === 0;
  showPager(caption);
}

function showPager(caption) {
  setText($("page"), caption);
  setEnabled($("previous"), listing.cursors.length > 1);
  setEnabled($("next"), Boolean(listing.next));
}

function newTaskRow(task) {
  const opener = element("button", { textContent: task.id, title: task.id });
  onUse(opener, () => showTask(listing.queue, task.id));
  const cells = [cell("name", "", opener), cell("", ""), cell("time", "due"), cell("number", "attempts"), cell("error", "last error")];
  taskRows.set(task.id, element("tr", {}, ...cells));
  updateTaskRow(task.id, task);
  return taskRows.get(task.id);
}

/** A task that has changed or gone keeps its row, which says so. */
function updateTaskRow(id, task) {
  const [, state, due, attempts, error] = taskRows.get(id)?.cells ?? [];
  if (!state) return;
  setText(state, task?.state ?? "gone");
  state.className = task?.state === listing.state ? "" : "warn";
  if (!task) return;
  setText(due, formatTime(task.due_ms));
  setText(attempts, String(task.attempts));
  if (task.last_error) setText(error, task.last_error.split("\n")[0]);
}

async function changeMany(call, fields, verb) {
  const { queue } = listing;
  notify("Working…");
  const { count } = await post(call, { queue, ...fields });
  notify(`${verb} ${formatTasks(count)}.`);
  refreshStats({ isFresh: true });
  if (queue === listing.queue) await loadPage([null]);
}

const describeAll = (state) => `${listing.stats ? formatTasks(listing.stats.counts[state], state) : `the ${state} tasks`} of “${listing.queue}”`;

onUse($("reload"), () => listing.state && loadPage(listing.cursors.length ? listing.cursors : [null]));
onUse($("previous"), () => loadPage(listing.cursors.slice(0, -1)));
onUse($("next"), () => loadPage([...listing.cursors, listing.next]));
onUse($("look-up"), () => showTask(listing.queue, $("look-up").elements.task.value));

onUse($("pause"), async () => {
  const { outcome } = await post(listing.stats?.paused ? "resume" : "pause", { queue: listing.queue });
  notify(outcome === "paused" ? "Paused. Running tasks go on, and no more start." : "Resumed.");
  await refreshStats({ isFresh: true });
});

onUse($("revive-all"), async () => {
  if (await confirmed(`Revive ${describeAll("dead")}? They all run again.`, "Revive all")) await changeMany("revive-all", {}, "Revived");
});

onUse($("purge"), async () => {
  const { state } = listing;
  const effect = state === "done" ? "Their ids can then run again." : "This cannot be undone.";
  if (await confirmed(`Remove ${describeAll(state)}? ${effect}`, "Purge")) await changeMany("purge", { state }, "Purged");
});

