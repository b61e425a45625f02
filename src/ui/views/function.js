// One function: its definition, triggers, revisions, calls and output, and a box to try it.

import { get } from "../lib/api.js";
import { fill, h, isInUse } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { Notice, code, facts, heading, muted, panel, time, variables } from "../parts/basics.js";
import { callList, runningList } from "../parts/call-list.js";
import { CanaryPanel } from "../parts/canary.js";
import { outputPanel } from "../parts/function-output.js";
import { historyCharts } from "../parts/history.js";
import { revisionsPanel } from "../parts/revisions.js";
import { PagedTable } from "../parts/table.js";
import { tryCallPanel } from "../parts/try-call.js";

/** @typedef {import("../types").Fn} Fn */
/** @typedef {import("../types").Trigger} Trigger */
/** @typedef {Record<string, import("../types").Setting>} Settings */

/** The settings that are put into words below. Every other gets a row of its own. */
const IN_WORDS = [
  "memory",
  "cpus",
  "timeout",
  "idle_timeout",
  "standby",
  "min_containers",
  "max_containers",
  "concurrency",
  "protocol",
  "port",
  "command",
  "volumes",
  "sandbox",
  "sleep",
  "freeze",
  "config",
];
/** @type {Record<string, string>} */
const UNITS = { mebibytes: " MiB", millicpus: "m", seconds: " s" };

/**
 * @param {AbortSignal} signal
 * @param {string} id
 */
export async function functionView(signal, id) {
  /** @type {Fn} */
  const fn = await get(`v2/fns/${id}`);
  const own = { app_id: fn.app_id, fn_id: id };
  /** @type {[import("../types").App, import("../types").Page<Trigger>, Settings]} */
  const [app, triggers, settings] = await Promise.all([
    get(`v2/apps/${fn.app_id}`),
    get("v2/triggers", { ...own, per_page: 100 }),
    get("openapi.json").then((api) => api.components.schemas.Settings.properties),
  ]);

  const about = h("div", { class: "stack" }, ...describe(fn, settings));
  const trouble = new Notice();
  let shown = JSON.stringify(fn);
  const refresh = () =>
    trouble.report(async () => {
      /** @type {Fn} */
      const now = await get(`v2/fns/${id}`);
      await canary.show(now);
      if (JSON.stringify(now) === shown || isInUse(about)) return;
      shown = JSON.stringify(now);
      fill(about, ...describe(now, settings));
    });
  const canary = new CanaryPanel(id, refresh);
  await canary.show(fn);
  poll(signal, refresh);

  /** @type {PagedTable<Trigger>} */
  const table = new PagedTable({
    empty: "None.",
    load: (cursor) => get("v2/triggers", { ...own, cursor, per_page: 10 }),
    columns: [
      ["Name", (trigger) => trigger.name, "name"],
      ["Type", (trigger) => muted(trigger.type), "tight"],
      ["Source", (trigger) => source(trigger, app.name)],
      ["Callers", (trigger) => muted(callers(trigger, app))],
      ["Calls", (trigger) => muted(revisions(trigger))],
    ],
  });

  const left = [tryCallPanel(signal, app, fn, triggers.items), revisionsPanel(signal, id, refresh)];
  const right = [about, panel("Triggers", table.follow(signal).element)];
  const stacks = [left, right].map((panels) => h("div", { class: "stack" }, ...panels));
  const { picker, totals, charts } = historyCharts(signal, own);
  /** @type {[string, string][]} */
  const parents = [
    ["Apps", "#/apps"],
    [app.name, `#/apps/${app.id}`],
  ];
  return [
    heading(fn.name, parents, picker),
    trouble.element,
    canary.element,
    h("section", { class: "panel stats", "aria-label": "Totals" }, totals),
    ...charts,
    runningList(signal, own),
    h("div", { class: "columns" }, ...stacks),
    callList(signal, { fn_id: id }, 10, ["fn"]),
    outputPanel(signal, id),
  ];
}

/**
 * @param {Fn} fn
 * @param {Settings} settings
 */
function describe(fn, settings) {
  const isAlone = fn.volumes.some(({ read_only }) => !read_only);
  const containers = [
    isAlone ? "one at a time" : `${fn.standby} on standby`,
    fn.min_containers > 0 && `at least ${fn.min_containers}`,
    !isAlone && fn.max_containers > 0 && `at most ${fn.max_containers}`,
    fn.concurrency > 1 && `${fn.concurrency} calls at once in each`,
  ];
  const definition = facts([
    ["Id", code(fn.id)],
    ["Revision", format.serving(fn)],
    ["Private", fn.private === true && "Only a token and the app's functions may invoke it"],
    ["Image", code(fn.image)],
    ["Environment", code(fn.environment)],
    ["Package", code(fn.package)],
    ["Handler", code(fn.handler)],
    ["Protocol", fn.port ? `${fn.protocol}, on port ${fn.port}` : fn.protocol],
    ["Command", code(fn.command.map(format.word).join(" "))],
    ["Volumes", fn.volumes.map(format.mount).join(", ")],
    ["Sandbox", fn.sandbox !== "default" && fn.sandbox],
    ["Limits", `${fn.memory} MiB, ${fn.cpus ? format.cpus(fn.cpus) : "any CPU"}`],
    ["Timeouts", `${fn.timeout} s a call, ${fn.idle_timeout} s idle`],
    ["Containers", containers.filter(Boolean).join(", ")],
    ["When idle", whenIdle(fn)],
    ...otherSettings(fn, settings),
    ["Updated", time(fn.updated_at)],
  ]);
  return [panel("Definition", definition), variables(fn)];
}

/** @param {Fn} fn */
function whenIdle({ freeze, sleep }) {
  if (freeze) return sleep ? "Frozen, then asleep" : "Frozen, then removed";
  return sleep ? "Keeps running" : "Keeps running, then removed";
}

/**
 * A setting that is off, as it is by default, is left out.
 * @param {Fn} fn
 * @param {Settings} settings
 * @returns {[string, HTMLElement][]}
 */
function otherSettings(fn, settings) {
  return Object.entries(fn).flatMap(([name, value]) => {
    const setting = settings[name];
    if (!setting || IN_WORDS.includes(name) || !(value || setting.default)) return [];
    const label = name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());
    const text = typeof value === "object" ? JSON.stringify(value) : String(value);
    const unit = UNITS[setting["x-unit"] ?? ""] ?? "";
    return [[label, h("span", { title: setting.description }, text + unit)]];
  });
}

/**
 * @param {Trigger} trigger
 * @param {string} app
 */
function source(trigger, app) {
  const { type, source, host, methods, async, time_zone, filter = [], retries, status } = trigger;
  const next = status?.next_run && `next at ${format.time(status.next_run)}`;
  const tries = retries !== undefined && `retries: ${retries}`;
  const parts = [methods?.join(" "), async && "async", time_zone, ...filter, tries, next];
  const notes = [...parts, status?.error].filter(Boolean).join(", ");
  const start = type === "http" ? (host ?? `/t/${app}`) : "";
  return h("span", {}, code(start + source), " ", muted(notes));
}

/**
 * @param {Trigger} trigger
 * @param {import("../types").App} app
 */
function callers({ type, auth, users, rate_limit }, app) {
  if (type !== "http") return "";
  const needsKey = auth ? auth === "key" : app.has_invoke_key;
  const who = users?.join(", ") ?? (needsKey ? "With the key" : "Anyone");
  return rate_limit ? `${who}, ${rate_limit} each` : who;
}

/** @param {Trigger} trigger */
function revisions({ revision, split = [] }) {
  const name = (/** @type {number | undefined} */ number) => (number ? `rev. ${number}` : "latest");
  const total = split.reduce((sum, { weight }) => sum + weight, 0);
  const shares = split.map(
    (share) => `${format.number((100 * share.weight) / total)}% ${name(share.revision)}`,
  );
  return shares.join(", ") || name(revision);
}
