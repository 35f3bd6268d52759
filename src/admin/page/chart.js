// @ts-check
// The charts of backlog and lag, drawn from what this tab has seen.

const CHART_SPAN_MS = 10 * 60_000;

/** @typedef {{time: number, backlog: number, lag: number}} Sample */

/** By queue name. `null` stands for all the queues together. @type {Map<string | null, Sample[]>} */
const histories = new Map();

/** @param {string | null} queue @param {Sample} sample */
function addSample(queue, sample) {
  const samples = histories.get(queue) ?? [];
  // A cached answer may come twice, or after a newer one from another page.
  if (sample.time > (samples.at(-1)?.time ?? 0)) samples.push(sample);
  while (samples[0].time < sample.time - CHART_SPAN_MS) samples.shift();
  histories.set(queue, samples);
}

/** @param {View} view @param {string | null} queue @returns {() => void} Draws them again. */
function addCharts(view, queue) {
  view.$("cards").prepend(pick(document, "#charts", HTMLTemplateElement).content.cloneNode(true));
  const draw = () => {
    const samples = histories.get(queue) ?? [];
    drawChart(view.$("backlog-chart"), samples, "backlog", formatCount);
    drawChart(view.$("lag-chart"), samples, "lag", formatLength);
  };
  draw();
  return draw;
}

/** @param {HTMLElement} figure @param {Sample[]} samples @param {"backlog" | "lag"} field @param {(value: number) => string} format */
function drawChart(figure, samples, field, format) {
  const [first, last] = [samples[0], samples.at(-1)];
  if (!last) return;
  const span = last.time - first.time;
  const peak = Math.max(...samples.map((sample) => sample[field]));
  /** @param {Sample} sample */
  const y = (sample) => 100 - (100 * sample[field]) / (peak || 1);
  const points = samples.map((sample) => `${span ? (100 * (sample.time - first.time)) / span : 0},${y(sample)}`);
  points.push(`100,${y(last)}`);
  pick(figure, "polyline", Element).setAttribute("points", points.join(" "));
  pick(figure, "polygon", Element).setAttribute("points", ["0,100", ...points, "100,100"].join(" "));
  setText(pick(figure, "b", Element), format(last[field]));
  setText(pick(figure, "small", Element), `peak ${format(peak)}${span < 1000 ? "" : ` in ${formatLength(span)}`}`);
}
