async function get(name, parameters = {}) {
  const response = await fetch(`dashboard/api/${name}?${new URLSearchParams(parameters)}`, { signal: AbortSignal.timeout(30_000) });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

// loader returns a function that asks the server and draws the answer, unless a
// later call has overtaken it.
export function loader(name, draw, fail) {
  let latest = 0;
  return async (parameters) => {
    const turn = ++latest;
    const finish = await get(name, parameters).then((answer) => () => draw(answer), (error) => () => fail(error));
    if (turn === latest) finish();
  };
}

// poll calls refresh again and again, one call at a time, while the page can be seen.
export async function poll(milliseconds, refresh) {
  for (;;) {
    if (!document.hidden) await refresh();
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
  }
}
