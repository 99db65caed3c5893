// Charts, drawn at the width that they have on the screen so that their text stays readable.

import { h, moment, number, svg } from "./dom.js";

export const MOST_BARS = 40;

function responsive(label, draw) {
  const place = h("div", { class: "chart" });
  let drawn = 0;
  new ResizeObserver(() => {
    if (!place.clientWidth || place.clientWidth === drawn) return;
    const [height, parts] = draw((drawn = place.clientWidth));
    requestAnimationFrame(() => place.replaceChildren(svg("svg", { width: drawn, height, role: "img", "aria-label": label }, parts)));
  }).observe(place);
  return place;
}

function scale(values, from, to, marks) {
  const known = values.filter(Number.isFinite);
  const [least, most] = [Math.min(...known), Math.max(...known)];
  const rough = (most - least || Math.abs(most) || 1) / marks;
  const step = [1, 2, 5, 10].map((size) => size * 10 ** Math.floor(Math.log10(rough))).find((size) => size >= rough);
  const first = Math.floor(least / step);
  const steps = Math.max(Math.ceil(most / step) - first, 1);
  const at = (value) => from + Math.min(Math.max((value / step - first) / steps, 0), 1) * (to - from);
  return { at, ticks: Array.from({ length: steps + 1 }, (_, n) => (first + n) * step) };
}

const text = (x, y, anchor, content) => svg("text", { x, y, "text-anchor": anchor }, content);
const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });
const tick = (value) => (Math.abs(value) >= 1e4 ? value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 5 }) : number(value, 6));
const cut = (label, most) => (label.length > most ? `${label.slice(0, most - 1)}…` : label);
const ends = (point) => [point.low ?? -Infinity, point.high ?? Infinity];
const tip = (point) => svg("title", {}, `${point.label}: ${point.told}`);

export function bars(label, points) {
  return responsive(label, (width) => {
    const letters = Math.min(Math.max(...points.map((point) => point.label.length)), Math.floor(width / 20));
    const [left, bottom] = [letters * 7.2 + 14, points.length * 30 + 6];
    const x = scale([0, ...points.flatMap((point) => [point.value, ...ends(point)])], left, width - 24, width / 130);
    const rows = points.map((point, row) => {
      const [y, [low, high]] = [row * 30 + 18, ends(point).map(x.at)];
      const [from, to] = [x.at(0), x.at(point.value)].sort((a, b) => a - b);
      return svg(
        "g",
        {},
        tip(point),
        text(left - 10, y + 4, "end", cut(point.label, letters)),
        svg("rect", { class: "bar", x: from, y: y - 10, width: to - from, height: 20, rx: 3 }),
        svg("path", { class: "error-bar", d: `M${low} ${y - 5}v10v-5H${high}v5v-10` }),
      );
    });
    const grid = x.ticks.map((value) => [line("grid", x.at(value), 0, x.at(value), bottom), text(x.at(value), bottom + 16, "middle", tick(value))]);
    return [bottom + 24, [grid, rows]];
  });
}

function framed(width, values) {
  const y = scale(values, 230, 10, 5);
  return [y, y.ticks.map((value) => [line("grid", 56, y.at(value), width, y.at(value)), text(48, y.at(value) + 4, "end", tick(value))])];
}

// For points along a line of numbers or dates, each at its `place`.
export function dots(label, points) {
  return responsive(label, (width) => {
    const [y, grid] = framed(width, [0, ...points.flatMap((point) => [point.value, ...ends(point)])]);
    const sorted = points.toSorted((a, b) => a.place - b.place);
    const [first, span] = [sorted[0].place, sorted.at(-1).place - sorted[0].place || 1];
    const x = (point) => 70 + ((point.place - first) / span) * (width - 110);
    let free = 0;
    const marks = sorted.map((point) => {
      const [low, high] = ends(point).map(y.at);
      const named = x(point) >= free && (free = x(point) + 7.2 * Math.min(point.label.length, 16) + 36);
      return [
        svg("g", {}, tip(point), svg("path", { class: "error-bar", d: `M${x(point)} ${low}V${high}` }), svg("circle", { class: "dot", cx: x(point), cy: y.at(point.value), r: 3 })),
        named ? text(x(point), 250, "middle", cut(point.label, 16)) : null,
      ];
    });
    return [258, [grid, marks]];
  });
}

export function spending(points) {
  return responsive("The budget and what is spent of it, over time", (width) => {
    const [y, grid] = framed(width, [0, ...points.flatMap((point) => [point.total, point.spent])]);
    const start = Date.parse(points[0].time);
    const now = Math.max(Date.now(), Date.parse(points.at(-1).time) + 1000);
    const steps = (key) => points.map((point) => `H${56 + ((Date.parse(point.time) - start) / (now - start)) * (width - 56)}V${y.at(point[key])}`).join("");
    return [
      258,
      [
        grid,
        svg("path", { class: "area", d: `M56 ${y.at(0)}${steps("spent")}H${width}V${y.at(0)}` }),
        svg("path", { class: "limit", d: `M56 ${y.at(points[0].total)}${steps("total")}H${width}` }),
        text(width - 4, y.at(points.at(-1).total) + 16, "end", "budget"),
        text(56, 250, "start", moment(start)),
        text(width, 250, "end", "now"),
      ],
    ];
  });
}
