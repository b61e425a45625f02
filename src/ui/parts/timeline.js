// Where a call's time went.

import { h, sized } from "../lib/dom.js";
import { micros } from "../lib/format.js";

/** @typedef {import("../types").Call} Call */

/** @param {Call} call */
export function elapsed(call) {
  return call.queue_us + call.startup_us + call.run_us;
}

/**
 * One bar, for a row of a table.
 * @param {Call} call
 * @param {number} full The microseconds that fill the width.
 */
export function timeline(call, full) {
  const text = phases(call)
    .map(({ name, length }) => `${name} ${micros(length)}`)
    .join(", ");
  const parts = phases(call)
    .filter(({ length }) => length > 0)
    .map(({ name, length }) => sized(h("i", { class: name }), length / full));
  return h("div", { class: "timeline", role: "img", title: text, "aria-label": text }, ...parts);
}

export function timelineLegend() {
  const entry = (/** @type {string} */ name) =>
    h("li", {}, h("i", { class: `swatch ${name}` }), name);
  return h("ul", { class: "legend" }, ...["queue", "start", "run"].map(entry));
}

/**
 * A row for each phase, beginning where the one before it ended.
 * @param {Call} call
 */
export function waterfall(call) {
  const full = elapsed(call) || 1;
  const rows = phases(call).flatMap(({ name, offset, length }) => {
    const bar = length > 0 && sized(h("i", { class: name }), length / full);
    const track = h("div", { class: "timeline" }, sized(h("span"), offset / full), bar);
    return [h("span", { class: "muted" }, name), track, h("b", {}, micros(length))];
  });
  return h("div", { class: "waterfall" }, ...rows);
}

/** @param {Call} call */
function phases({ queue_us, startup_us, run_us }) {
  return [
    { name: "queue", offset: 0, length: queue_us },
    { name: "start", offset: queue_us, length: startup_us },
    { name: "run", offset: queue_us + startup_us, length: run_us },
  ];
}
