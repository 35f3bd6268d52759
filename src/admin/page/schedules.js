// A queue's schedules. The API gives them all, so a cursor here is a place in that list.

const SCHEDULES_PER_PAGE = 50;

async function loadSchedules(cursors) {
  const asked = listing;
  const { schedules } = await get("schedules", { queue: asked.queue, brief: true });
  if (asked !== listing) return;
  const [first, end] = [cursors.at(-1) ?? 0, (cursors.at(-1) ?? 0) + SCHEDULES_PER_PAGE];
  const rows = schedules.slice(first, end).map((schedule) => newScheduleRow(asked.queue, schedule));
  Object.assign(listing, { cursors, next: end < schedules.length ? end : null });
  $("schedules").tBodies[0].replaceChildren(...rows);
  $("schedules").hidden = rows.length === 0;
  showPager(rows.length ? `${first + 1} to ${first + rows.length} of ${formatCount(schedules.length)}` : "No schedules");
}

/** Exactly, unlike `formatLength`. */
function formatPeriod(ms) {
  const [unit, name] = [[864e5, "d"], [36e5, "h"], [6e4, "m"], [1e3, "s"], [1, "ms"]].find(([length]) => ms % length === 0);
  return `every ${ms / unit}${name}`;
}

function newScheduleRow(queue, { name, every_ms, cron, zone, next_ms, last_ms }) {
  const next = cell("", "next run", next_ms ? formatTime(next_ms) : "never");
  const last = cell("", "last run", last_ms ? formatTime(last_ms) : "not yet");
  const run = element("button", { textContent: "Run now", ariaLabel: `Run ${name} now` });
  const remove = element("button", { textContent: "Remove", ariaLabel: `Remove ${name}`, className: "danger" });
  onUse(run, async () => {
    if (!(await confirmed(`Run “${name}” now? Its future runs stay as they are.`, "Run now"))) return;
    const { id } = await post("run-schedule", { queue, name });
    setText(last, formatTime(Number(id.split("@").at(-1))));
    notify(`Added the task “${id}”.`);
    refreshStats({ isFresh: true });
  });
  onUse(remove, async () => {
    if (!(await confirmed(`Remove “${name}”? An instance that schedules it at start-up will bring it back.`, "Remove"))) return;
    await post("unschedule", { queue, name });
    setText(next, "removed");
    [run, remove].forEach((button) => setEnabled(button, false));
  });
  const when = cell("", "when", every_ms ? formatPeriod(every_ms) : `${cron} in ${zone}`);
  return element("tr", {}, cell("", "", name), when, next, last, cell("actions changes", "", run, remove));
}

