// Strings only ever become text nodes and attribute values, never markup.

export const byID = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// show replaces an element's children, unless they are the same, so that a
// refresh does not take away the focus or a selection for nothing.
export function show(element, ...children) {
  const next = fill(element.cloneNode(), {}, children);
  if (!next.isEqualNode(element)) element.replaceChildren(...next.childNodes);
}

export const empty = (text) => html("p", { class: "empty" }, text);

// A column whose heading ends in a star shares the spare width, and is cut to fit.
export function table(headings, rows) {
  const cell = (content, i) => html("td", headings[i].endsWith("*") ? { class: "wide" } : {}, content);
  return html("table", {},
    html("thead", {}, html("tr", {}, headings.map((heading) => html("th", {}, heading.replace("*", ""))))),
    html("tbody", {}, rows.map((cells) => html("tr", {}, cells.map(cell)))));
}

export const bytes = (text) => html("span", { class: "bytes mono", title: text }, text);

export const keyLink = (key) =>
  html("a", { href: "#" + new URLSearchParams({ key: key.Text }) }, bytes(key.Decoded ?? key.Text));
