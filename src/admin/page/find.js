// @ts-check
// Looks for an id in every queue.

/** @param {View} view @param {string} typed */
function openFind(view, typed) {
  setText(view.$("title"), typed);
  view.watch(
    async (signal, feed) => {
      let found = await get("find", { id: typed }, signal);
      // A pasted id often brings a space with it.
      const trimmed = typed.trim();
      if (!found.tasks.length && trimmed && trimmed !== typed) found = await get("find", { id: trimmed }, signal);
      const { tasks, unreachable = [] } = found;
      const addresses = tasks.map(({ queue, id }) => addressOf({ queue, task: id }));
      if (tasks.length === 1 && !unreachable.length) return location.replace(addresses[0]);

      const rows = tasks.map(({ queue, state, due_ms }, index) =>
        element("tr", {}, cell("name", "", link(addresses[index], queue)), cell("state", "", state), cell("time", "due", formatTime(due_ms))),
      );
      setChildren(view.$("found-rows"), ...rows);
      const result = tasks.length ? `It is in ${plural(tasks.length, "queue")}` : "No queue has a task with this id";
      const missed = unreachable.length ? ` Some queues could not be searched: ${unreachable.map(({ message }) => message).join("; ")}.` : "";
      say(view.$("summary"), `${result}, as of ${formatTime(Date.now())}.${missed}`, tasks.length && !missed ? "quiet" : "warn");
      // It asks every queue, which is too much to repeat unasked.
      feed.isResting = true;
    },
    (failure) => say(view.$("summary"), `The id could not be looked up: ${failure.message}.`, "bad"),
  );
}
