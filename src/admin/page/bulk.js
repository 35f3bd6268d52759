// @ts-check
// Reviving or purging a whole list: count it, ask, and then change only what was counted.

/** @typedef {Filter & {queue: string, state: State}} Chosen */
/** @typedef {{call: string, verb: string, doing: string, done: string, effect: string}} BulkChange */

/** @param {View} view @param {string} queue @param {State} state @param {Filter} filter @param {() => void} onChanged */
function offerBulkChanges(view, queue, state, filter, onChanged) {
  const subject = subjectAt(`The ${state} tasks of “${queue}”${describeFilter(filter)}`, { queue, state, ...filter });
  const isFiltered = Boolean(describeFilter(filter));
  /** @param {HTMLElement} button @param {string} label @param {BulkChange} kind */
  const offer = (button, label, kind) => {
    setText(button, label);
    onPress(button, subject, () => change(subject, label, (notice) => changeMany({ queue, state, ...filter }, kind, notice, view.closed, onChanged)));
  };
  const effect = state === "done" ? "Their ids can then run again." : "This cannot be undone.";
  offer(view.$("purge"), `Purge ${isFiltered ? "matching" : state}`, { call: "purge", verb: "Purge", doing: "Purging", done: "Purged", effect });
  offer(view.$("revive-all"), `Revive ${isFiltered ? "matching" : "all"}`, { call: "revive-all", verb: "Revive", doing: "Reviving", done: "Revived", effect: "They all run again." });
  view.$("revive-all").hidden = state !== "dead";
}

/**
 * @param {Chosen} chosen @param {Notice} notice @param {AbortSignal} closed
 * @returns {Promise<{count: number, cursor: string} | null>} Null if it was stopped, or the list was left.
 */
async function countChosen(chosen, notice, closed) {
  const stop = new AbortController();
  const signal = AbortSignal.any([closed, stop.signal]);
  notice.update("Counting…");
  notice.offer("Stop", () => stop.abort());
  let [count, scanned, cursor] = [0, 0, ""];
  try {
    for (;;) {
      const step = await get("count", { ...chosen, cursor }, signal);
      count += step.count;
      scanned += step.scanned;
      if (step.next === null) return { count, cursor: step.as_counted };
      cursor = step.next;
      notice.update(`Counting: ${formatCount(count)} found in ${plural(scanned, "task")}…`);
    }
  } catch (thrown) {
    if (signal.aborted) return null;
    throw thrown;
  }
}

/** @param {Chosen} chosen @param {BulkChange} kind @param {Notice} notice @param {AbortSignal} closed @param {() => void} onChanged */
async function changeMany(chosen, kind, notice, closed, onChanged) {
  const counted = await countChosen(chosen, notice, closed);
  if (!counted) return notice.dismiss();
  if (!counted.count) return notice.finish("good", "There are none, so nothing was changed.");
  const total = plural(counted.count, `${chosen.state} task`);
  notice.update(`Counted ${total}.`);
  const question = `${kind.verb} ${total} of “${chosen.queue}”${describeFilter(chosen)}? ${kind.effect}`;
  if (!(await confirmed(question, kind.verb))) return notice.dismiss();
  await changeCounted(chosen, kind, counted, notice).finally(() => closed.aborted || onChanged());
}

/**
 * It goes on wherever the reader goes.
 * @param {Chosen} chosen @param {BulkChange} kind @param {{count: number, cursor: string}} counted @param {Notice} notice
 */
async function changeCounted(chosen, { call, doing, done }, counted, notice) {
  let [count, isStopped] = [0, false];
  /** @type {string | null} */
  let cursor = counted.cursor;
  // The step under way is left to end, so that the number reported is true.
  notice.offer("Stop", () => {
    isStopped = true;
    notice.update("Stopping…");
  });
  while (cursor !== null && !isStopped) {
    notice.update(`${doing}: ${formatCount(count)} of ${formatCount(counted.count)}…`);
    try {
      /** @type {Progress} */
      const step = await post(call, { ...chosen, cursor });
      count += step.count;
      cursor = step.next;
    } catch (thrown) {
      if (!count) throw thrown;
      return notice.finish("bad", `${done} ${plural(count, "task")}, and then ${Failure.of(thrown).message}.`);
    }
  }
  if (cursor === null) notice.finish("good", `${done} ${plural(count, "task")}.`);
  else notice.finish("warn", `Stopped. ${done} ${formatCount(count)} of ${plural(counted.count, `${chosen.state} task`)}.`);
}
