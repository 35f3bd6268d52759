// @ts-check
// One page of a queue's tasks, and the filter that chooses them.

const PAGE_SIZE = 50;
/** A search that reads more tasks than this is not repeated unasked. */
const CHEAP_SEARCH = 5_000;

/** @param {Place} place @param {Task} listed @returns {Row<Task>} */
function newTaskRow(place, { id }) {
  const opener = link(addressOf({ ...place, task: id }), id);
  opener.id = taskLinkId(id);
  const cells = [cell("state", ""), cell("group", "group"), cell("time", hasEnded(place) ? "ended" : "due"), cell("number", "attempts"), cell("error", "last error")];
  const [state, group, time, attempts, error] = cells;
  /** @param {Task | null} task */
  const fill = (task) => {
    say(state, task?.state ?? "off the page", task ? "" : "warn");
    if (!task) return;
    setChildren(group, ...(task.group ? [link(addressOf({ ...place, group: task.group, after: [] }), task.group)] : []));
    setText(time, formatTime((hasEnded(place) && task.ended_ms) || task.due_ms));
    setText(attempts, String(task.attempts));
    setText(error, task.last_error?.split("\n")[0] ?? "");
    error.title = task.last_error?.slice(0, 1000) ?? "";
  };
  return { node: element("tr", {}, cell("name", "", opener), ...cells), fill };
}

/** @param {string} id */
const taskLinkId = (id) => new URLSearchParams({ task: id }).toString();
/** @param {Place} place */
const hasEnded = ({ state }) => state === "done" || state === "dead";

/** @param {View} view @param {Place} place */
function showFilter(view, place) {
  const fields = FILTER_FIELDS.map((name) => {
    const field = pick(view.root, `#${name}`, HTMLInputElement);
    field.value = place[name] ?? "";
    return { name, field, given: field.value };
  });
  onSubmit(view.$("task-filter"), () => {
    // Only typed text is trimmed: a group that came from a link may really end in a space.
    const filter = fields.map(({ name, field, given }) => [name, field.value === given ? place[name] : field.value.trim()]);
    goTo({ ...place, ...Object.fromEntries(filter), after: [] });
  });
  view.$("clear").setAttribute("href", addressOf({ queue: place.queue, state: place.state }));
  view.$("clear").hidden = !describeFilter(place);
}

/** @param {View} view @param {string} queue @param {State} state @param {Place} place */
function openTasks(view, queue, state, place) {
  const [caption, searchButton] = [view.$("caption"), view.$("search")];
  const rows = new Rows(view.$("task-rows"), ({ id }) => id, (/** @type {Task} */ task) => newTaskRow(place, task));
  const showNext = addPagers(view, place);
  const which = describeFilter(place);
  const first = place.after?.at(-1);
  showFilter(view, place);
  offerBulkChanges(view, queue, state, filterOf(place), () => startAgain());
  setText(view.$("time-heading"), hasEnded(place) ? "Ended" : "Due");

  const nothingYet = () => ({ tasks: /** @type {Task[]} */ ([]), scanned: 0, next: first ?? null, startedAt: Date.now() });
  /** What the latest search has found so far. */
  let found = nothingYet();
  /** A search that was cut short goes on from where it was. */
  let isUnfinished = false;
  let isLong = false;
  /** @param {"" | "Stop" | "Search again"} label */
  const offer = (label) => {
    setText(searchButton, label);
    searchButton.hidden = !label;
  };
  const tally = () => `${formatCount(found.tasks.length)} found in ${plural(found.scanned, "task")}`;
  const explain = explainInCaption(view, rows);

  const feed = view.watch(
    async (signal, feed) => {
      const isFirst = rows.isEmpty;
      if (!isUnfinished) found = nothingYet();
      if (which && (isLong || isUnfinished || !feed.heardAt)) {
        say(caption, "Searching…", "quiet");
        offer("Stop");
      }
      for (;;) {
        const query = { queue, state, ...filterOf(place), brief: true, limit: PAGE_SIZE - found.tasks.length, cursor: found.next ?? undefined };
        const { tasks, scanned, next } = await get("tasks", query, signal);
        found = { ...found, tasks: [...found.tasks, ...tasks], scanned: found.scanned + scanned, next };
        isUnfinished = Boolean(next) && found.tasks.length < PAGE_SIZE;
        if (!isUnfinished) break;
        feed.heard();
        // Rows are only added at the end, so none moves.
        if (isFirst) rows.show(found.tasks, false);
        say(caption, `Searching: ${tally()}…`, "quiet");
        offer("Stop");
      }
      isLong = found.scanned > CHEAP_SEARCH;
      feed.isResting = isLong;
      const isHeld = rows.show(found.tasks, isFirst || isLong ? false : undefined);
      const count = found.tasks.length ? plural(found.tasks.length, `${state} task`) : `No ${first ? "more " : ""}${state} tasks`;
      say(caption, isHeld ? HELD : `${count}${which ? " for this filter" : ""}, as of ${formatTime(found.startedAt)}`, "quiet");
      offer(isLong ? "Search again" : "");
      showNext(found.next);
    },
    (failure, feed) => {
      offer("");
      explain(failure, feed);
      if (found.scanned) say(caption, `The search failed after ${tally()}, and will go on from there.`, "bad");
    },
  );

  const startAgain = () => {
    isUnfinished = false;
    feed.refresh();
  };
  searchButton.addEventListener("click", (event) => {
    if (event.detail > 1) return;
    if (feed.isResting) return startAgain();
    feed.rest();
    isLong = true;
    rows.show(found.tasks, false);
    say(caption, `Stopped at ${formatTime(Date.now())}, with ${tally()}.`, "warn");
    offer("Search again");
    showNext(found.scanned ? found.next : null);
    showConnection();
  });
}
