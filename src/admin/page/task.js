// @ts-check
// One task's page, and its changes.

/** @type {Record<string, {states: State[], ask: string, done: string}>} */
const TASK_CALLS = {
  "run-now": { states: ["waiting"], ask: "Run it now? It can no longer be cancelled.", done: "It is due now." },
  revive: { states: ["dead"], ask: "Revive it? It runs again.", done: "It is due again." },
  cancel: { states: ["waiting"], ask: "Cancel it? It will never run.", done: "Cancelled." },
  remove: { states: STATES, ask: "Remove it? It is gone for good, and its id can be used again.", done: "Removed." },
};
/** The store's own limit. */
const LONGEST_DELAY_MS = 36_525 * 864e5;

/** @typedef {[name: string, value: Node | string | null | undefined, className?: string]} Fact */

/** @param {string} queue @param {Task} task @returns {Fact[]} */
function taskFacts(queue, task) {
  /** @param {number | null} ms */
  const time = (ms) => (ms === null ? null : formatTime(ms));
  const running = task.started_ms === null ? 0 : Date.now() - task.started_ms;
  const headers = Object.entries(task.headers).map(([name, value]) => `${name}: ${value}`);
  return [
    ["Group", task.group && link(addressOf({ queue, state: task.state, group: task.group }), task.group)],
    ["Due", formatTime(task.due_ms) + (task.remaining_ms ? `, in ${formatLength(task.remaining_ms)}` : "")],
    ["Held by", task.instance],
    ["Attempt began", running >= 1000 ? `${time(task.started_ms)}, ${formatLength(running)} ago` : time(task.started_ms)],
    ["Lease ends", time(task.leased_until_ms)],
    ["Ended", time(task.ended_ms)],
    ["Attempts", String(task.attempts)],
    ["Priority", String(task.priority)],
    ["Version", String(task.version)],
    // The failures have only the start of a long error.
    ["Last error", task.last_error === task.failures.at(-1)?.error ? null : task.last_error, "text"],
    ["Headers", headers.join("\n"), "text"],
    ["Payload", task.payload, "text"],
    ["Successor", task.successor && `version ${task.successor.version}, due ${formatTime(task.successor.due_ms)}`],
    ["Its payload", task.successor?.payload, "text"],
  ];
}

/** @param {Fact} fact @returns {Row<Fact>} */
function newFactRow([name, , className = ""]) {
  const value = element("dd", { className });
  return { node: element("div", {}, element("dt", {}, name), value), fill: (fact) => setChildren(value, fact?.[1] ?? "") };
}

/** @param {Task["failures"][number]} failure */
function failureRow({ attempt, at_ms, instance, error }) {
  const cells = [cell("", "attempt", String(attempt)), cell("time", "time", formatTime(at_ms)), cell("instance", "instance", instance || "unknown")];
  return element("tr", {}, ...cells, cell("message", "error", error));
}

/** @param {View} view @param {string} queue @param {string} id @returns {(state?: State) => void} Offers what the state allows. */
function offerTaskChanges(view, queue, id) {
  const subject = subjectAt(`Task “${id}” in “${queue}”`, { queue, task: id });
  for (const [call, { ask, done }] of Object.entries(TASK_CALLS)) {
    const label = view.$(call).textContent ?? "";
    onPress(view.$(call), subject, async () => {
      if (await confirmed(`${subject.name}: ${ask}`, label)) await changeOnce(subject, label, call, { queue, id }, done);
    });
  }
  onPress(view.$("postpone"), subject, () => {
    const amount = pick(view.root, "#amount", HTMLInputElement).valueAsNumber;
    const by_ms = Math.ceil(amount * Number(pick(view.root, "#unit", HTMLSelectElement).value));
    if (by_ms > 0 && by_ms <= LONGEST_DELAY_MS) return changeOnce(subject, "Postpone", "postpone", { queue, id, by_ms }, `Postponed by ${formatLength(by_ms)}.`);
    new Notice(subject, "").finish("bad", by_ms > 0 ? "A task can be postponed by at most 100 years." : "To postpone it, give a number above zero.");
  });
  return (state) => {
    for (const [call, { states }] of Object.entries(TASK_CALLS)) setApplies(view.$(call), states.some((allowed) => allowed === state));
    setApplies(view.$("postpone"), state === "waiting");
  };
}

/** @param {View} view @param {string} queue @param {string} id */
function openTask(view, queue, id) {
  const facts = new Rows(view.$("task-facts"), ([name]) => name, newFactRow);
  const offerFor = offerTaskChanges(view, queue, id);
  offerFor();
  setText(view.$("title"), id);
  setText(view.$("back"), queue);
  view.follow = (place) => view.$("back").setAttribute("href", addressOf({ ...place, task: undefined }));

  view.watch(
    async (signal) => {
      const task = await get("task", { queue, id }, signal);
      say(view.$("task-state"), task.state, task.state === "dead" ? "bad" : task.state === "done" ? "good" : "");
      say(view.$("summary"), `As of ${formatTime(Date.now())}`, "quiet");
      facts.show(taskFacts(queue, task).filter(([, value]) => value), false);
      setChildren(view.$("failure-rows"), ...task.failures.map(failureRow));
      view.$("failures").hidden = task.failures.length === 0;
      view.$("task-body").hidden = false;
      offerFor(task.state);
    },
    (failure, feed) => {
      if (failure.kind === "not_found") {
        say(view.$("task-state"), "gone", "warn");
        say(view.$("summary"), `There is no task “${id}” in “${queue}”. It may have been removed, or forgotten after it ended.`, "warn");
        view.$("task-body").hidden = true;
        offerFor();
      } else if (REFUSALS.includes(failure.kind) || !feed.heardAt) {
        say(view.$("summary"), `The task could not be read: ${failure.message}.`, "bad");
      }
    },
  );
}
