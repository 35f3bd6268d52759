// @ts-check
// A queue's schedules, and their changes.

/** @type {[number, string][]} */
const PERIOD_UNITS = [[864e5, "d"], [36e5, "h"], [6e4, "m"], [1e3, "s"]];

/** Exactly, unlike `formatLength`. @param {number} ms */
function formatPeriod(ms) {
  const [unit, name] = PERIOD_UNITS.find(([length]) => ms % length === 0) ?? [1, "ms"];
  return `every ${ms / unit}${name}`;
}

/** @param {string} queue @param {Place} place @param {Schedule} listed @returns {Row<Schedule>} */
function newScheduleRow(queue, place, { name }) {
  const subject = subjectAt(`Schedule “${name}” in “${queue}”`, { queue, state: "schedules" });
  const [when, next, last] = [cell("when", "when"), cell("time", "next run"), cell("time", "last run")];
  const run = element("button", { ariaLabel: `Run now: ${name}` }, "Run now");
  const pause = element("button", { className: "toggle" }, "Pause");
  const remove = element("button", { ariaLabel: `Remove: ${name}`, className: "danger" }, "Remove");

  onPress(run, subject, async () => {
    if (!(await confirmed(`Run “${name}” now? Its future runs stay as they are.`, "Run now"))) return;
    await change(subject, "Run now", async (notice) => {
      /** @type {{id: string}} */
      const { id } = await post("run-schedule", { queue, name });
      notice.finish("good", "Its run is the task ", link(addressOf({ ...place, task: id }), id), ".");
    });
  });
  onPress(pause, subject, () =>
    pause.textContent === "Resume"
      ? changeOnce(subject, "Resume", "resume-schedule", { queue, name }, "Resumed.")
      : changeOnce(subject, "Pause", "pause-schedule", { queue, name }, "Paused until it is resumed, even through a deploy."),
  );
  onPress(remove, subject, async () => {
    const question = `Remove “${name}”? An instance that schedules it will bring it back. To keep it from running, pause it.`;
    if (await confirmed(question, "Remove")) await changeOnce(subject, "Remove", "unschedule", { queue, name }, "Removed.");
  });

  /** @param {Schedule | null} schedule */
  const fill = (schedule) => {
    if (schedule) {
      const { every_ms, cron, zone, paused, next_ms, last_ms } = schedule;
      setText(when, every_ms ? formatPeriod(every_ms) : `${cron} in ${zone}`);
      say(next, paused ? "paused" : next_ms ? formatTime(next_ms) : "never", paused ? "warn" : "");
      setChildren(last, last_ms ? link(addressOf({ ...place, task: `${name}@${last_ms}` }), formatTime(last_ms)) : "not yet");
      setText(pause, paused ? "Resume" : "Pause");
      pause.ariaLabel = `${pause.textContent}: ${name}`;
    } else say(next, "removed", "warn");
    for (const button of [run, pause, remove]) setApplies(button, Boolean(schedule));
  };
  return { node: element("tr", {}, cell("name", "", name), when, next, last, cell("actions changes", "", run, pause, remove)), fill };
}

/** @param {View} view @param {string} queue @param {Place} place */
function openSchedules(view, queue, place) {
  const rows = new Rows(view.$("schedule-rows"), ({ name }) => name, (/** @type {Schedule} */ schedule) => newScheduleRow(queue, place, schedule));
  const showNext = addPagers(view, place);
  view.watch(async (signal) => {
    const { schedules, next } = await get("schedules", { queue, brief: true, cursor: place.after?.at(-1) ?? "" }, signal);
    const count = schedules.length ? plural(schedules.length, "schedule") : "No schedules";
    say(view.$("caption"), rows.show(schedules) ? HELD : `${count}, as of ${formatTime(Date.now())}`, "quiet");
    showNext(next);
  }, explainInCaption(view, rows));
}
