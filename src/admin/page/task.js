// The dialog that shows one task, and its changes.

const TASK_CALLS = {
  "run-now": { states: ["waiting"], ask: "Run it now? It can no longer be cancelled.", done: "It is due now." },
  revive: { states: ["dead"], ask: "Revive it? It runs again, and its error is forgotten.", done: "It is due again." },
  cancel: { states: ["waiting"], ask: "Cancel it? It will never run.", done: "Cancelled." },
  remove: { states: STATES, ask: "Remove it? It is gone for good, and its id can be used again.", done: "Removed." },
};

/** The queue and the id that the dialog shows. */
let openTask;

function taskFacts(task) {
  const time = (ms) => ms !== null && formatTime(ms);
  const headers = Object.entries(task.headers).map(([name, value]) => `${name}: ${value}`);
  const facts = [
    ["State", task.state],
    ["Due", formatTime(task.due_ms) + (task.remaining_ms ? `, in ${formatLength(task.remaining_ms)}` : "")],
    ["Lease ends", time(task.leased_until_ms)],
    ["Ended", time(task.ended_ms)],
    ["Attempts", String(task.attempts)],
    ["Priority", String(task.priority)],
    ["Version", String(task.version)],
    ["Last error", task.last_error, "text"],
    ["Headers", headers.join("\n"), "text"],
    ["Payload", task.payload, "text"],
    ["Successor", task.successor && `version ${task.successor.version}, due ${formatTime(task.successor.due_ms)}`],
    ["Its payload", task.successor?.payload, "text"],
  ];
  return facts.filter(([, text]) => text).flatMap(([name, textContent, className = ""]) => [
    element("dt", { textContent: name }),
    element("dd", { textContent, className }),
  ]);
}

/** `task` is null once it is gone. */
function fillTask(task) {
  $("task-facts").replaceChildren(...(task ? taskFacts(task) : []));
  for (const button of $("task").querySelectorAll("[data-call]")) {
    setEnabled(button, TASK_CALLS[button.dataset.call].states.includes(task?.state));
  }
  for (const control of [$("postpone"), $("postpone").querySelector("button")]) setEnabled(control, task?.state === "waiting");
  updateTaskRow(openTask.id, task);
}

function reportInTask(text, isBad = false) {
  $("task-result").textContent = text;
  $("task-result").className = isBad ? "bad" : "good";
}

async function findTask(queue, id) {
  try {
    return await get("task", { queue, id });
  } catch (failure) {
    if (failure.kind === "not_found") return null;
    throw failure;
  }
}

async function showTask(queue, id) {
  // A pasted id often brings a space with it.
  const task = (await findTask(queue, id)) ?? (id.trim() && id.trim() !== id ? await findTask(queue, id.trim()) : null);
  if (queue !== place().queue) return;
  if (!task) {
    updateTaskRow(id, null);
    throw new Failure("not_found", `this queue has no task “${id}”`);
  }
  openTask = { queue, id: task.id };
  $("task-id").textContent = $("task-id").title = task.id;
  reportInTask("");
  fillTask(task);
  if (!$("task").open) $("task").showModal();
}

async function changeTask(call, fields, done) {
  const changed = openTask;
  try {
    await post(call, { ...changed, ...fields });
    reportInTask(done);
  } finally {
    refreshStats({ isFresh: true });
    // If this fails, the change's own result is the one to show.
    await findTask(changed.queue, changed.id).then((task) => changed === openTask && fillTask(task), () => {});
  }
}

for (const button of $("task").querySelectorAll("[data-call]")) {
  const { ask, done } = TASK_CALLS[button.dataset.call];
  const change = async () => (await confirmed(`“${openTask.id}”: ${ask}`, button.textContent)) && changeTask(button.dataset.call, {}, done);
  onUse(button, change, reportInTask);
}

onUse($("postpone"), () => {
  const { amount, unit } = $("postpone").elements;
  const by_ms = Math.ceil(amount.value * unit.value);
  return changeTask("postpone", { by_ms }, `Postponed by ${formatLength(by_ms)}.`);
}, reportInTask);

