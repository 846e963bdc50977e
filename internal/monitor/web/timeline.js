import { show, svg } from "./dom.js";
import { size, timeOf } from "./format.js";

const lanes = { lock: 22, write: 68, default: 114 }; // the top of each
const laneHeight = 42, bottom = 156, left = 58, characterWidth = 6.7;

// ticksOf returns the timestamps worth reading at, in order: the records', one
// before them all, and the latest.
export function ticksOf(page) {
  const from = BigInt(page.From);
  const stamps = [...page.Locks, ...page.Writes].flatMap((r) => [r.StartTS, r.CommitTS ?? r.StartTS]).map(BigInt);
  const sorted = [...new Set([...stamps, from])].sort((a, b) => (a < b ? -1 : 1));
  return sorted[0] > 0n ? [sorted[0] - 1n, ...sorted] : sorted;
}

// drawTimeline spaces timestamps evenly, since a commit takes microseconds and
// the next may be hours later. It calls pick with the one that is clicked.
export function drawTimeline(element, page, pick) {
  const ticks = ticksOf(page), right = element.clientWidth;
  const step = (right - left) / ticks.length;
  const x = (ts) => {
    const i = ticks.findLastIndex((tick) => tick <= BigInt(ts));
    return Math.min(left + step * (i + (ticks[i] === BigInt(ts) ? 0.5 : 1)), right - 1);
  };

  // A record is a box from its start to its commit, or to the end while it is a lock.
  const box = (lane, tone, from, to, label, title) => {
    const room = Math.floor((to - from - 6) / characterWidth), characters = [...label];
    return svg("g", { class: `record ${tone}` }, svg("title", {}, title),
      svg("rect", { x: from, y: lanes[lane] + 8, width: to - from, height: 26, rx: 5 }),
      svg("text", { x: from + 5, y: lanes[lane] + 25 }, characters.length > room ? characters.slice(0, Math.max(room - 1, 0)).join("") + "…" : label));
  };
  const seen = (r) => ((r.CommitTS ? r.CommitTS === page.CommitTS : r.StartTS === page.BlockedBy) ? " seen" : "");
  const label = (r) => (r.Value && !r.Long ? r.Value.Text : r.Kind);
  const overhang = Math.min(0.45 * step, 30);

  const longValue = (lane, r) => {
    const at = x(r.StartTS), text = r.Value ? size(r.Value.Size) : "missing";
    return [
      svg("line", { class: "pointer", x1: at, x2: at, y1: lanes[lane] + 34, y2: lanes.default + 8 }),
      box("default", (r.Value ? "value" : "bad") + seen(r), at - overhang, at + Math.min(1.4 * step, 90), text, r.Value?.Text ?? text),
    ];
  };
  const write = (r) => {
    const from = x(r.StartTS), to = x(r.CommitTS);
    const shape = box("write", r.Kind + seen(r), from - overhang, r.StartTS === r.CommitTS ? to + overhang : to, label(r),
      `${r.Kind}, started ${r.StartTS}, committed ${r.CommitTS}`);
    shape.append(svg("circle", { cx: to, cy: lanes.write + 34, r: 4 }));
    return shape;
  };
  const lock = (r) => box("lock", "held" + seen(r), x(r.StartTS) - overhang, right - 4,
    page.Shared ? `shared by ${page.Holders}` : label(r), `${r.Kind} lock of transaction ${r.StartTS}`);

  const cursor = x(page.At), every = Math.ceil(90 / step);
  show(element,
    Object.entries(lanes).flatMap(([name, y]) => [
      svg("rect", { class: "lane", x: left, y, width: right - left, height: laneHeight, rx: 6 }),
      svg("text", { x: 0, y: y + 25 }, name),
    ]),
    page.SafePoint && BigInt(page.SafePoint) > ticks[0] &&
      svg("rect", { class: "collected", x: left, y: lanes.lock, width: x(page.SafePoint) - left, height: bottom - lanes.lock },
        svg("title", {}, "below the safe point")),
    ticks.flatMap((ts, i) => [
      svg("line", { class: "rule", x1: x(ts), x2: x(ts), y1: lanes.lock, y2: bottom + 6 }),
      i % every === 1 % every && i < ticks.length - every / 2 &&
        svg("text", { x: x(ts), y: bottom + 20, "text-anchor": "middle" }, timeOf(ts).slice(11, 23)),
    ]),
    page.Locks.flatMap((r) => (r.Long ? longValue("lock", r) : [])),
    page.Writes.flatMap((r) => (r.Long ? longValue("write", r) : [])),
    // Transactions overlap. A later commit that began earlier goes behind.
    page.Writes.map(write),
    page.Locks.map(lock),
    svg("line", { class: "cursor", x1: cursor, x2: cursor, y1: 16, y2: bottom + 6 }),
    svg("text", { class: "cursor-label", x: Math.min(cursor, right - 16), y: 12, "text-anchor": "middle" }, "read"));

  element.onclick = (event) => {
    const i = Math.floor((event.clientX - element.getBoundingClientRect().left - left) / step);
    pick(ticks[Math.min(Math.max(i, 0), ticks.length - 1)]);
  };
}
