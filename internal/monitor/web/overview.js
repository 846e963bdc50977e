import { loader, poll } from "./api.js";
import { drawCharts } from "./charts.js";
import { byID, empty, html, keyLink, show, table } from "./dom.js";
import { byUnit, count, duration, millisOf, plural } from "./format.js";

export const startOverview = () => poll(1000, loader("overview", draw, (error) => showLink(`no answer: ${error.message}`)));

function showLink(failure) {
  byID("link").className = `badge ${failure ? "bad" : "good"}`;
  show(byID("link"), failure ?? "live");
  document.body.classList.toggle("stale", Boolean(failure));
}

function draw(overview) {
  showLink();
  document.title = `perkv ${overview.Address}`;
  show(byID("address"), overview.Address);
  show(byID("cards"), overview.Cards.map(card));
  drawCharts(overview.Points ?? [], overview.UnixMilli);
  show(byID("contended"), overview.Contended ? contended(overview.Contended) : empty("No conflicts and no waits."));
  show(byID("queues"), overview.Queues ? queues(overview) : empty("Nobody is waiting for a lock."));
}

function card({ Name, Signs }) {
  const troubled = Signs.some((sign) => sign.Troubled);
  return html("section", { class: troubled ? "bad" : "good" },
    html("div", { class: "head" }, html("h2", {}, Name), troubled && html("span", { class: "badge" }, "trouble")),
    html("dl", {}, Signs.map((sign) => html("div", {},
      html("dt", {}, sign.Name),
      html("dd", { class: sign.Troubled ? "bad" : "" }, byUnit[sign.Unit](sign.Value))))));
}

function contended(keys) {
  const events = (k) => k.Conflicts + k.Waits;
  return table(["key*", "*", "conflicts", "waits"], keys.map((k) => {
    const bar = html("div", { class: "bar" });
    bar.style.width = `${(100 * events(k)) / events(keys[0])}%`;
    return [k.Key ? keyLink(k.Key) : '""', bar, count(k.Conflicts), count(k.Waits)];
  }));
}

function queues({ Queues, AllQueues, UnixMilli }) {
  const txns = (stamps, all) => [
    ...stamps.map((ts) => html("div", {}, ts, html("small", {}, duration((UnixMilli - millisOf(ts)) * 1e6)))),
    all > stamps.length && html("div", { class: "quiet" }, `and ${all - stamps.length} more`),
  ];
  return [
    table(["waiter", "wants*", "held by"], Queues.map((q) =>
      [txns(q.Waiters, q.AllWaiters), q.Key ? keyLink(q.Key) : '""', txns(q.Holders, q.AllHolders)])),
    AllQueues > Queues.length && empty(`and ${plural(AllQueues - Queues.length, "shorter queue")}`),
  ];
}
