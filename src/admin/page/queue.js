// @ts-check
// The head of a queue's page: its condition, counts, workers and largest groups.

/** @param {View} view @param {string} queue */
function openQueue(view, queue) {
  const drawCharts = addCharts(view, queue);
  const tabs = new Map(STATES.map((state) => [state, element("a", {}, state, element("b", {}, "–"))]));
  const pause = view.$("pause");
  setText(view.$("title"), queue);
  view.$("states").prepend(...tabs.values());

  view.follow = (place) => {
    for (const [state, tab] of [...tabs, /** @type {const} */ (["schedules", view.$("schedules-link")])]) {
      tab.setAttribute("href", addressOf({ queue, state, ...(state !== "schedules" && filterOf(place)) }));
      tab.ariaCurrent = state === place.state ? "page" : null;
    }
  };

  const subject = subjectAt(`Queue “${queue}”`, { queue });
  // It does what its label says, whatever has happened since.
  onPress(pause, subject, () =>
    pause.textContent === "Resume"
      ? changeOnce(subject, "Resume", "resume", { queue }, "Resumed.")
      : changeOnce(subject, "Pause", "pause", { queue }, "Paused. Running tasks go on, and no more start."),
  );

  /** @param {boolean} isThere */
  const showParts = (isThere) => {
    for (const part of [pause, view.$("queue-state"), view.$("queue-body"), $("list")]) part.hidden = !isThere;
  };
  view.closed.addEventListener("abort", () => showParts(true));

  view.watch(
    async (signal, feed) => {
      const { now_ms, queues } = await getShared("stats", queue, signal, feed);
      const [stats] = queues;
      if (stats.error) throw new Failure("incompatible", stats.error.message);
      addSample(queue, { time: now_ms, backlog: stats.counts.due, lag: stats.lag_ms });
      drawCharts();
      for (const [state, tab] of tabs) setText(pick(tab, "b", Element), countIn(stats, state));
      const { word, tone } = condition(stats);
      say(view.$("queue-state"), word, tone);
      say(view.$("summary"), ...explainCondition(stats, now_ms));
      setText(view.$("counted-at"), `Counted at ${formatTime(now_ms)}`);
      setText(pause, stats.paused ? "Resume" : "Pause");
      showButton(pause);
      showParts(true);
      const place = currentPlace();
      if (place.queue !== queue || place.state || place.task) return;
      // Opens on the tasks that most need a look.
      const state = /** @type {const} */ (["dead", "due", "waiting", "leased", "done"]).find((name) => stats.counts[name]) ?? "waiting";
      location.replace(addressOf({ ...place, state }));
    },
    (failure, feed) => {
      const isRefusal = REFUSALS.includes(failure.kind);
      if (isRefusal) showParts(false);
      if (failure.kind === "not_found") say(view.$("summary"), `There is no queue “${queue}”. It may have been deleted.`, "bad");
      else if (isRefusal || !feed.heardAt) say(view.$("summary"), `The queue could not be read: ${failure.message}.`, "bad");
    },
  );
  watchWorkers(view, queue);
  watchGroups(view, queue);
}

/** @param {View} view @param {string} queue */
function watchWorkers(view, queue) {
  const [list, note] = [view.$("workers"), view.$("workers-note")];
  view.watch(
    async (signal, feed) => {
      const { now_ms, workers } = await getShared("workers", queue, signal, feed);
      /** @param {WorkerStatus} worker */
      const item = ({ instance, running, concurrency, last_seen_ms }) => {
        const seen = formatLength(Math.max(0, Math.round((now_ms - last_seen_ms) / 1000) * 1000));
        return element("li", {}, element("span", {}, instance), element("small", {}, `${running} of ${concurrency} busy, seen ${seen} ago`));
      };
      setChildren(list, ...workers.map(item));
      setText(view.$("worker-count"), formatCount(workers.length));
      setText(note, workers.length ? "" : "No worker is running. Plain Consumers are not listed.");
    },
    () => {
      list.replaceChildren();
      setText(view.$("worker-count"), "unknown");
      setText(note, "The workers could not be read.");
    },
  );
}

/** @param {View} view @param {string} queue */
function watchGroups(view, queue) {
  /** @type {Rows<Reads["backlogs"]["groups"][number]>} */
  const rows = new Rows(
    view.$("groups"),
    ({ group }) => group,
    ({ group }) => {
      const due = element("small");
      const node = element("li", {}, link(addressOf({ queue, state: "due", group }), group), due);
      return { node, fill: (backlog) => setText(due, backlog ? `${formatCount(backlog.due)} due` : "–") };
    },
  );
  view.watch(
    async (signal, feed) => {
      rows.show((await getShared("backlogs", queue, signal, feed)).groups);
      setText(view.$("groups-note"), rows.isEmpty ? "No due task is in a group." : "");
    },
    () => setText(view.$("groups-note"), rows.isEmpty ? "The groups could not be read." : ""),
  );
}
