import { loader, poll } from "./api.js";
import { byID, html, keyLink, show, table } from "./dom.js";
import { count, plural } from "./format.js";

let query = {};
let page;

const load = loader("cluster", draw, (error) => showRange(error.message, "bad"));

function go(next) {
  query = next;
  load(query);
}

export function startCluster() {
  byID("previous").onclick = () => go({ first: page.First - page.PageSize });
  byID("next").onclick = () => go({ first: page.First + page.PageSize });
  byID("map").onclick = ({ target }) => target.value && go({ first: target.value });
  byID("locate").onsubmit = (event) => {
    event.preventDefault();
    go({ key: byID("region-key").value });
  };
  poll(3000, () => load(query));
}

function showRange(text, tone = "") {
  byID("region-range").className = `quiet ${tone}`;
  show(byID("region-range"), text);
}

function draw(answer) {
  page = answer;
  const nodes = page.Nodes ?? [], regions = page.Regions ?? [], end = page.First + regions.length;
  const tone = (id) => `node${nodes.findIndex((node) => node.ID === id) % 5}`;
  const node = (id) => html("span", { class: `dot ${tone(id)}` }, id);

  show(byID("nodes"), nodes.map((n) => html("div", {},
    node(n.ID), " ", html("b", { class: "mono" }, n.Address), " ",
    html("span", { class: `badge ${n.State === "up" ? "good" : "bad"}` }, n.State),
    page.Total > 0 && html("small", {}, `${plural(n.Regions, "region")}, leads ${n.Leaders.toLocaleString("en")}`))));

  show(byID("map"), (page.Cells ?? []).map((cell) => html("button", {
    class: `${cell.Troubled ? "bad" : tone(cell.Leader)} ${cell.First < end && page.First < cell.First + cell.Count ? "shown" : ""}`,
    value: cell.Shown, tabindex: cell.Troubled ? 0 : -1, title: `${plural(cell.Count, "region")} from number ${cell.First + 1}`,
  })));

  const bound = (key, none) => (key ? keyLink(key) : html("span", { class: "quiet" }, none));
  const rows = table(["region", "from*", "up to*", "leader", "replicas", "lag"], regions.map((r) => [
    r.ID, bound(r.Start, "the start"), bound(r.End, "the end"),
    r.Leader === "0" ? html("span", { class: "bad" }, "none") : node(r.Leader),
    (r.Replicas ?? []).flatMap((replica) => [html("span", { class: replica.Lag > 0 ? "bad" : "" }, node(replica.Node)), " "]),
    html("span", { class: r.Troubled ? "bad" : "" }, count(Math.max(0, ...(r.Replicas ?? []).map((replica) => replica.Lag)))),
  ]));
  rows.tBodies[0].rows[page.Found - page.First]?.classList.add("found", "blue");
  show(byID("regions"), rows);

  if (page.Total === 0) showRange("The regions are unknown: placement cannot be reached.", "bad");
  else showRange(`${page.First + 1} to ${end} of ${plural(page.Total, "region")}`);
  byID("previous").disabled = page.First === 0;
  byID("next").disabled = end === page.Total;
}
