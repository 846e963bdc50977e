// scaled shows n to three digits, in the largest of the units that it reaches.
function scaled(n, units) {
  const [size, name] = units.findLast(([size]) => n >= size) ?? units[0];
  return Number((n / size).toPrecision(3)) + name;
}

export const count = (n) => scaled(Number(n.toFixed(2)), [[1, ""], [1e3, "k"], [1e6, "M"], [1e9, "G"]]);

export const duration = (ns) =>
  ns > 0 ? scaled(ns, [[1, " ns"], [1e3, " µs"], [1e6, " ms"], [1e9, " s"], [60e9, " min"], [3600e9, " h"]]) : "0";

export const size = (n) => scaled(n, [[1, " B"], [2 ** 10, " KiB"], [2 ** 20, " MiB"], [2 ** 30, " GiB"], [2 ** 40, " TiB"]]);

export const byUnit = { "": count, ns: duration, bytes: size, share: (share) => scaled(100 * share, [[1, "%"]]), unknown: () => "–" };

export const plural = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

// A timestamp is a string or a BigInt, and never a Number, which would round it.
export const millisOf = (ts) => Number(BigInt(ts) >> 18n);

export const timeOf = (ts) => new Date(millisOf(ts)).toISOString();
