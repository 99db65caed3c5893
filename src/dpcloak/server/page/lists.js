// The analyst's history, and what the owner has published.

import { answerCard, price } from "./answers.js";
import { json } from "./api.js";
import { attempt, button, card, fill, h, moment, paged, table } from "./dom.js";

const unanswered = (line) => (line.running ? "Running…" : "No answer");

function listed(label, lines, result, empty, me) {
  const open = (line) =>
    attempt(result, async () => {
      const answers = await json(`api/results/${line.id}`);
      fill(result, answerCard(answers, line.kind === "query" ? "Answer" : "Release", h("pre", {}, line.detail))).firstChild.focus();
    });
  const row = (line) => [h("time", {}, moment(line.time)), h("code", {}, line.detail.slice(0, 300)), price(line, me), line.answered === false ? unanswered(line) : button("Open", () => open(line))];
  return lines.length ? table(label, ["When", "Request", "Cost", "Answer"], lines.map(row), [false, false, true]) : h("p", { class: "muted" }, empty);
}

export function historyView(session) {
  const result = h("div");
  const list = h("div");
  const render = (lines) => {
    const running = lines.find((line) => line.running);
    if (running) json(`api/jobs/${running.id}?wait=30`).then(() => list.isConnected && draw(), () => {});
    return listed("History", lines, result, "You have paid for nothing yet.", session.me);
  };
  const draw = () => fill(list, paged((after) => json(`api/history${after}`), render));
  draw();
  return [result, card("Your history", h("p", { class: "muted" }, "Opening an answer again is free."), list)];
}

export async function publishedView() {
  const result = h("div");
  const list = listed("Published", await json("api/published"), result, "The owner has published nothing yet.");
  return [result, card("Published by the owner", h("p", { class: "muted" }, "These cost you nothing."), list)];
}
