// The dead letters, and one async call.

import { get, request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { named } from "../lib/names.js";
import { poll } from "../lib/poll.js";
import * as basics from "../parts/basics.js";
import { showBody } from "../parts/body.js";
import { confirmed } from "../parts/confirm.js";
import { PagedTable } from "../parts/table.js";

const { Notice, badge, button, code, facts, functionLink, heading, output, panel, time } = basics;

/** @typedef {import("../types").AsyncCall & {fn_name?: string}} AsyncCall */

/** @param {AbortSignal} signal */
export function deadLettersView(signal) {
  const notice = new Notice();

  /** @param {AsyncCall} call */
  const replay = ({ id }) =>
    notice.report(async () => {
      await request("POST", `v2/async/${id}/replay`);
      await table.refresh();
      return `Call ${id} is queued again.`;
    });

  /** @param {AsyncCall} call */
  async function discard({ id }) {
    const consequence = `The request of call ${id} is deleted, and cannot be replayed.`;
    if (!(await confirmed("Discard this dead letter?", consequence, "Discard"))) return;
    await notice.report(async () => {
      await request("DELETE", `v2/async/${id}`);
      await table.refresh();
      return `Call ${id} is discarded.`;
    });
  }

  /** @param {AsyncCall} call */
  const actions = (call) =>
    h(
      "div",
      { class: "actions" },
      button("Replay", () => replay(call), `Replay ${call.id}`),
      button("Discard", () => discard(call), `Discard ${call.id}`),
    );

  /** @type {PagedTable<AsyncCall>} */
  const table = new PagedTable({
    empty: "No dead letters. An async call appears here once its last attempt has failed.",
    async load(cursor) {
      /** @type {import("../types").Page<AsyncCall>} */
      const page = await get("v2/async", { state: "dead", cursor, per_page: 25 });
      return { ...page, items: await Promise.all(page.items.map(named)) };
    },
    columns: [
      ["Call", ({ id }) => h("a", { href: `#/async/${id}` }, code(id)), "tight"],
      ["Function", functionLink, "name"],
      ["Given up", (call) => time(call.completed_at), "tight"],
      ["Attempts", (call) => String(call.attempts), "number"],
      ["Error", (call) => h("span", { title: call.error }, call.error), "clipped"],
      ["Actions", actions, "buttons"],
    ],
  });
  const list = h("div", { class: "panel" }, table.follow(signal).element, notice.element);
  return [heading("Dead letters"), list];
}

/**
 * @param {AbortSignal} signal
 * @param {string} id
 */
export async function asyncCallView(signal, id) {
  const content = h("div", { class: "stack" });
  const trouble = new Notice();
  let shown = "";

  async function refresh() {
    const call = await named(/** @type {AsyncCall} */ (await get(`v2/async/${id}`)));
    if (JSON.stringify(call) === shown) return;
    const reply = call.state === "succeeded" && (await result(id));
    shown = JSON.stringify(call);
    fill(content, describe(call), reply);
  }

  await refresh();
  poll(signal, () => trouble.report(refresh));
  return [heading(id, [["Calls", "#/calls"]]), trouble.element, content];
}

/** @param {AsyncCall} call */
function describe(call) {
  const records = call.calls.map((id, index) =>
    h("a", { href: `#/calls/${id}` }, `Attempt ${index + 1}`),
  );
  const rows = facts([
    ["State", badge(call.state)],
    ["Last error", call.error],
    ["Function", functionLink(call)],
    ["Accepted", time(call.created_at)],
    ["Next attempt", call.state === "queued" && time(call.due_at)],
    ["Ended", time(call.completed_at)],
    ["Records", records.length > 0 && h("div", { class: "chips" }, ...records)],
  ]);
  return panel("Async call", rows);
}

/** @param {string} id */
async function result(id) {
  const response = await request("GET", `v2/async/${id}/result`);
  const box = output("Reply");
  const size = await showBody(response, box);
  const cut = response.headers.has("Fn-Result-Truncated") ? ". The rest was too large to keep" : "";
  return panel("Result", box, h("p", { class: "notice" }, `${size}${cut}.`));
}
