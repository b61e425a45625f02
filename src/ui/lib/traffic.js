// The node's recent traffic, worked out from successive readings of its counters.

import { request } from "./api.js";

/**
 * What the server has counted since it started.
 * @typedef {object} Reading
 * @property {number} time
 * @property {Map<string, number>} outcomes
 * @property {Map<number, number>} buckets Calls that took at most so many seconds.
 * @property {Map<string, number>} totals Metrics that have no labels.
 */

/**
 * What happened between two readings.
 * @typedef {Reading & {seconds: number, follows: boolean}} Interval
 */

export const HISTORY_MS = 5 * 60_000;
/** Readings further apart than this leave a gap, since their average would hide what happened. */
const MAX_INTERVAL_MS = 15_000;

export class Traffic extends EventTarget {
  /** @type {Interval[]} */
  intervals = [];
  /** @type {Reading | undefined} */
  latest;

  /** Reads the counters, and sends `change`. */
  async sample() {
    const reading = parse(await (await request("GET", "metrics")).text(), Date.now());
    const interval = this.latest && between(this.latest, reading);
    if (interval) {
      const follows = this.intervals.at(-1)?.time === this.latest?.time;
      this.intervals.push({ ...interval, follows });
    }
    this.intervals = this.intervals.filter(({ time }) => time > reading.time - HISTORY_MS);
    this.latest = reading;
    this.dispatchEvent(new Event("change"));
  }
}

/**
 * @param {string} text Prometheus's text format.
 * @param {number} time
 * @returns {Reading}
 */
export function parse(text, time) {
  const reading = { time, outcomes: new Map(), buckets: new Map(), totals: new Map() };
  for (const [, name, labels, value] of text.matchAll(/^(fn_\w+)(?:\{(.*)\})? (\S+)$/gm)) {
    const label = (/** @type {string} */ key) => labels?.match(`\\b${key}="([^"]*)"`)?.[1] ?? "";
    if (name === "fn_call_outcomes_total") {
      add(reading.outcomes, label("outcome"), Number(value));
    } else if (name === "fn_call_seconds_bucket") {
      add(reading.buckets, Number(label("le").replace("+Inf", "Infinity")), Number(value));
    } else if (labels === undefined) {
      add(reading.totals, name, Number(value));
    }
  }
  return reading;
}

/**
 * Nothing if the readings are far apart, or the server restarted between them.
 * @param {Reading} before
 * @param {Reading} after
 */
export function between(before, after) {
  const elapsed = after.time - before.time;
  const restarted = [...before.outcomes].some(([key, old]) => (after.outcomes.get(key) ?? 0) < old);
  if (restarted || elapsed <= 0 || elapsed > MAX_INTERVAL_MS) return undefined;
  return {
    time: after.time,
    seconds: elapsed / 1000,
    outcomes: growth(before.outcomes, after.outcomes),
    buckets: growth(before.buckets, after.buckets),
    totals: growth(before.totals, after.totals),
  };
}

/**
 * Estimates a quantile by interpolating within its bucket, as Prometheus does.
 * @param {Map<number, number>} buckets
 * @param {number} fraction
 */
export function quantile(buckets, fraction) {
  const rank = fraction * (buckets.get(Infinity) ?? 0);
  if (rank === 0) return undefined;
  let [lower, below] = [0, 0];
  for (const [upper, count] of [...buckets].sort(([a], [b]) => a - b)) {
    if (upper === Infinity) break;
    if (count >= rank) return lower + ((upper - lower) * (rank - below)) / (count - below);
    [lower, below] = [upper, count];
  }
  return lower;
}

/** @param {Iterable<number>} values */
export function sum(values) {
  return [...values].reduce((total, value) => total + value, 0);
}

/**
 * @template K
 * @param {Map<K, number>} counts
 * @param {K} key
 * @param {number} value
 */
function add(counts, key, value) {
  counts.set(key, (counts.get(key) ?? 0) + value);
}

/**
 * @template K
 * @param {Map<K, number>} before
 * @param {Map<K, number>} after
 */
function growth(before, after) {
  return new Map([...after].map(([key, count]) => [key, count - (before.get(key) ?? 0)]));
}
