// The key and the timestamps are kept after the # of the address, so that a view
// can be bookmarked, and Back works.

import { loader } from "./api.js";
import { byID, bytes, html, keyLink, show, table } from "./dom.js";
import { size, timeOf } from "./format.js";
import { drawTimeline, ticksOf } from "./timeline.js";

let page;

const load = loader("key", draw, (error) => {
  page = undefined;
  byID("explored").hidden = true;
  showVerdict("bad", error.message);
});

function refresh() {
  const query = new URLSearchParams(location.hash.slice(1));
  if (!query.has("key")) return;
  byID("key").value = query.get("key");
  byID("at").value = query.get("at") ?? "";
  load(query);
}

function go(query, how = "pushState") {
  history[how](null, "", "#" + new URLSearchParams(query));
  refresh();
}

const readAt = (ts) => go({ key: page.Key.Text, at: ts, from: page.From }, "replaceState");

export function startExplorer() {
  byID("explore").onsubmit = (event) => {
    event.preventDefault();
    go({ key: byID("key").value, at: byID("at").value.trim() });
  };
  byID("newest").onclick = () => go({ key: page.Key.Text });
  byID("older").onclick = () => {
    const before = BigInt(page.Writes.at(-1).CommitTS) - 1n;
    go({ key: page.Key.Text, at: before, from: before });
  };
  byID("timeline").onkeydown = (event) => {
    const ticks = ticksOf(page), at = BigInt(page.At);
    const next = { ArrowLeft: ticks.findLast((ts) => ts < at), ArrowRight: ticks.find((ts) => ts > at) }[event.key];
    if (next !== undefined) readAt(next);
  };
  addEventListener("resize", () => page && draw(page));
  addEventListener("hashchange", () => {
    refresh();
    byID("explorer").scrollIntoView({ block: "nearest" });
  });
  refresh();
}

function showVerdict(tone, ...content) {
  byID("verdict").className = tone;
  show(byID("verdict"), ...content);
}

const stamp = (ts) => html("span", { class: "mono", title: timeOf(ts) }, ts);

const value = (v) => [bytes(v.Text), v.Cut && `… (${size(v.Size)})`];

function verdict() {
  if (page.TooOld) return ["bad", "is refused: history below ", stamp(page.SafePoint), " may have been collected."];
  if (page.BlockedBy) return ["amber", "meets the lock of transaction ", stamp(page.BlockedBy), ", and must learn from its primary whether it has committed."];
  if (page.Value) return ["good", "sees ", value(page.Value), ", committed at ", stamp(page.CommitTS), "."];
  return ["", "finds no value."];
}

function draw(answer) {
  page = answer;
  const [tone, ...words] = verdict();
  showVerdict(tone, "A read", page.Key.Decoded && [" of ", bytes(page.Key.Decoded)], " at ", stamp(page.At), " ", ...words);
  byID("explored").hidden = false;
  byID("older").disabled = !page.Older;
  show(byID("newest"), page.Newer ? "Newer records: go to now" : "Now");
  drawTimeline(byID("timeline"), page, readAt);

  const detail = (r) => (r.Long ? ["in default"] : r.Value ? value(r.Value) : []);
  const notes = [page.Shared && ", shared", page.LockInMemory && ", in memory"];
  show(byID("records"), table(["family", "kind", "start", "commit", "time (UTC)", "value*"], [
    ...page.Locks.map((r) => ["lock", [r.Kind, ...notes], r.StartTS, "", timeOf(r.StartTS), [...detail(r), " primary ", r.Primary && keyLink(r.Primary)]]),
    ...page.Writes.map((r) => ["write", r.Kind, r.StartTS, r.CommitTS, timeOf(r.CommitTS), detail(r)]),
    ...[...page.Locks, ...page.Writes].filter((r) => r.Long).map((r) =>
      ["default", r.Value ? "value" : "missing", r.StartTS, "", timeOf(r.StartTS), r.Value && value(r.Value)]),
  ]));
}
