import { byID, html, show, svg } from "./dom.js";
import { count, duration } from "./format.js";

const margin = { left: 50, right: 6, top: 8, bottom: 18 };

// An axis has its ticks, and says how far up a value is, from 0 to 1.
function linear(values) {
  const most = Math.max(...values, 4);
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = [1, 2, 5, 10].map((n) => n * power).find((step) => 4 * step >= most);
  const steps = Math.ceil(most / step);
  return { ticks: Array.from({ length: steps + 1 }, (_, i) => i * step), height: (v) => v / (steps * step) };
}

function logarithmic(values) {
  const low = Math.floor(Math.log10(Math.min(...values, 1e5)));
  const high = Math.ceil(Math.log10(Math.max(...values, 1e7)));
  const ticks = Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i));
  return { ticks, height: (v) => (Math.log10(v) - low) / (high - low) };
}

const charts = [
  {
    id: "throughput", axis: linear, format: count,
    series: [["Reads", "reads", "blue"], ["Commits", "commits", "green"], ["Conflicts", "conflicts", "amber"]],
  },
  {
    id: "latency", axis: logarithmic, format: duration,
    series: [["Read", "read", "blue"], ["Write", "write", "green"], ["Wait", "lock wait", "amber"], ["Disk", "disk", "violet"]],
  },
];

export function drawCharts(points, now) {
  const minutes = Math.min(Math.max(Math.ceil((now - (points[0]?.UnixMilli ?? now)) / 60_000), 1), 5);
  const shown = points.filter((p) => now - p.UnixMilli <= minutes * 60_000);
  for (const chart of charts) draw(chart, shown, now, minutes * 60);
}

function draw({ id, axis, format, series }, points, now, seconds) {
  const element = byID(id);
  const right = element.clientWidth - margin.right, bottom = element.clientHeight - margin.bottom;
  const { ticks, height } = axis(series.flatMap(([field]) => points.flatMap((p) => p[field] ?? [])));
  const x = (ago) => right - (ago / seconds) * (right - margin.left);
  const y = (value) => bottom - height(value) * (bottom - margin.top);

  // A second with nothing to time is a gap. "h0" makes a lone point a dot.
  const path = (field) => points.map((p, i) => {
    if (!(field in p)) return "";
    const at = `${x((now - p.UnixMilli) / 1000).toFixed(1)},${y(p[field]).toFixed(1)}`;
    return i > 0 && field in points[i - 1] ? `L${at}` : `M${at}h0`;
  }).join("");

  show(element,
    ticks.flatMap((tick) => [
      svg("line", { class: "rule", x1: margin.left, x2: right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: margin.left - 6, y: y(tick) + 4, "text-anchor": "end" }, format(tick)),
    ]),
    [[seconds, "start"], [seconds / 2, "middle"], [0, "end"]].map(([ago, anchor]) =>
      svg("text", { x: x(ago), y: bottom + 15, "text-anchor": anchor }, ago ? `${duration(ago * 1e9)} ago` : "now")),
    series.map(([field, , tone]) => svg("path", { class: `series ${tone}`, d: path(field) })));

  const last = points.at(-1) ?? {};
  show(byID(`${id}-legend`), series.map(([field, name, tone]) =>
    html("span", { class: `dot ${tone}` }, `${name} `, html("b", {}, field in last ? format(last[field]) : "–"))));
}
