// The charts of backlog and lag, drawn from what this tab has seen.

const CHART_SPAN_MS = 10 * 60_000;

/** Samples by queue name. `null` stands for all the queues together. */
const histories = new Map();

function addSample(queue, sample) {
  const history = histories.get(queue) ?? [];
  // The server may give the same answer twice.
  if (history.at(-1)?.time !== sample.time) history.push(sample);
  while (history[0].time < sample.time - CHART_SPAN_MS) history.shift();
  histories.set(queue, history);
}

function drawCharts(queue) {
  const history = histories.get(queue) ?? [];
  drawChart($("backlog-chart"), history, "backlog", formatCount);
  drawChart($("lag-chart"), history, "lag", formatLength);
}

function drawChart(figure, history, field, format) {
  const [first, last] = [history[0], history.at(-1)];
  const span = last ? last.time - first.time : 0;
  const peak = Math.max(0, ...history.map((sample) => sample[field]));
  const y = (sample) => 100 - (100 * sample[field]) / (peak || 1);
  const points = history.map((sample) => `${span ? (100 * (sample.time - first.time)) / span : 0},${y(sample)}`);
  if (last) points.push(`100,${y(last)}`);
  figure.querySelector("polyline").setAttribute("points", points.join(" "));
  figure.querySelector("polygon").setAttribute("points", ["0,100", ...points, "100,100"].join(" "));
  const caption = last ? `last ${formatLength(span - (span % 1000))}, peak ${format(peak)}` : " ";
  setText(figure.querySelector("b"), last ? format(last[field]) : "");
  setText(figure.querySelector("small"), caption);
  figure.querySelector("svg").setAttribute("aria-label", `The ${field} over time: ${caption}`);
}

