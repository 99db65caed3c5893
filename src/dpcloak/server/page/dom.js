// Building the page. Text only ever enters as text nodes, so nothing from data or queries can become markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const h = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const card = (title, ...children) => h("section", { class: "card" }, title && h("h2", {}, title), children);

export const notice = (kind, text) => h("p", { class: `notice ${kind}`, role: kind === "error" ? "alert" : "status" }, text);

export const button = (text, onclick, attributes = {}) => h("button", { type: "button", onclick, ...attributes }, text);

export const field = (label, input) => h("label", { class: "field" }, h("span", {}, label), input);

export const meter = (share, label) => h("meter", { value: share, low: 0.15, optimum: 1, "aria-label": label });

export function table(label, header, rows, numeric = []) {
  const cell = (tag) => (content, place) => h(tag, { class: numeric[place] ? "number" : null }, content);
  const head = h("thead", {}, h("tr", {}, header.map(cell("th"))));
  const body = h("tbody", {}, rows.map((row) => h("tr", {}, row.map(cell("td")))));
  return h("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": label }, h("table", {}, head, body));
}

export function number(value, digits = 3) {
  if (value !== 0 && Math.abs(value) < 1e-4) return Number(value.toPrecision(digits)).toExponential();
  const precision = Math.abs(value) >= 10 ** digits ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits };
  return value.toLocaleString("en", precision);
}

export const percent = (share) => `${number(100 * share, share > 0.1 ? 3 : 2)}%`;

export const moment = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });

// Runs an action, and shows in `place` why it failed.
export async function attempt(place, action) {
  try {
    await action();
  } catch (problem) {
    fill(place, notice("error", problem.message));
  }
}

// A list that the server gives a hundred at a time.
export function paged(fetchPage, render) {
  const place = h("div");
  const more = (lines) =>
    attempt(place, async () => {
      const page = await fetchPage(lines.length ? `?before=${lines.at(-1).number}` : "");
      const all = [...lines, ...page];
      fill(place, render(all), page.length >= 100 && button("Show older", () => more(all)));
    });
  more([]);
  return place;
}
