// A line chart over time. The pointer or the arrow keys pick a moment for the legend to show.

import { fill, h, svg } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { HISTORY_MS } from "../lib/traffic.js";
import { panel } from "./basics.js";

/** @typedef {import("../lib/traffic.js").Interval} Interval */
/** @typedef {{name: string, tone: string, value: (at: Interval) => number | undefined}} Series */

const MIN_SPAN_MS = 30_000;

export class Chart {
  /** @type {Interval[]} */
  #intervals = [];
  /** @type {Series[]} */
  #series = [];
  /** @type {Interval | undefined} */
  #picked;
  #end = 0;
  #span = MIN_SPAN_MS;
  #label;
  #least;
  #lines = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" });
  #scale = h("div", { class: "scale" });
  #times = h("div", { class: "times" });
  #legend = h("ul", { class: "legend" });

  /**
   * @param {string} title
   * @param {(value: number) => string} label
   * @param {number} least The smallest value for the top of the scale.
   */
  constructor(title, label, least) {
    this.#label = label;
    this.#least = least;
    const about = `${title} over time. The arrow keys pick a moment.`;
    const plot = h("div", { class: "plot", tabindex: 0, role: "img", "aria-label": about });
    plot.append(this.#lines);
    plot.addEventListener("pointermove", ({ clientX }) => {
      const { left, width } = plot.getBoundingClientRect();
      const away = (/** @type {Interval} */ at) =>
        Math.abs(this.#x(at) - (100 * (clientX - left)) / width);
      this.#pick([...this.#intervals].sort((a, b) => away(a) - away(b))[0]);
    });
    plot.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!step || event.altKey) return;
      event.preventDefault();
      const all = this.#intervals;
      const from = this.#picked ? all.indexOf(this.#picked) : all.length;
      this.#pick(all[Math.max(0, from + step)]);
    });
    plot.addEventListener("pointerleave", () => this.#pick(undefined));
    plot.addEventListener("blur", () => this.#pick(undefined));
    const chart = h("div", { class: "chart" }, this.#scale, plot, this.#times);
    this.element = panel(title, this.#legend, chart);
  }

  /**
   * @param {Interval[]} intervals
   * @param {Series[]} series
   */
  update(intervals, series) {
    this.#intervals = intervals;
    this.#series = series;
    this.#end = intervals.at(-1)?.time ?? Date.now();
    const known = this.#end - (intervals[0]?.time ?? this.#end);
    this.#span = Math.min(HISTORY_MS, Math.max(MIN_SPAN_MS, known));
    this.#pick(intervals.find((interval) => interval === this.#picked));
  }

  /** @param {Interval | undefined} interval */
  #pick(interval) {
    this.#picked = interval;
    const values = this.#series.flatMap(({ value }) => this.#intervals.map((at) => value(at) ?? 0));
    const top = roundUp(Math.max(this.#least, ...values));
    const x = interval && this.#x(interval);
    fill(
      this.#lines,
      svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
      ...this.#series.flatMap((series) => this.#trace(series, top)).reverse(),
      interval && svg("path", { class: "cursor", d: `M${x} 0V100` }),
    );
    fill(this.#scale, ...[top, top / 2, 0].map((value) => h("span", {}, this.#label(value))));
    const times = [this.#end - this.#span, interval?.time, this.#end];
    fill(this.#times, ...times.map((time) => h("span", {}, time ? format.time(time) : "")));

    const at = interval ?? this.#intervals.at(-1);
    const entries = this.#series.map(({ name, tone, value }) => {
      const amount = at && value(at);
      const text = amount === undefined ? "–" : this.#label(amount);
      return h("li", {}, h("i", { class: `swatch ${tone}` }), `${name} `, h("b", {}, text));
    });
    fill(this.#legend, ...entries);
  }

  /** @param {Interval} interval */
  #x({ time }) {
    return 100 - (100 * (this.#end - time)) / this.#span;
  }

  /**
   * A line and the area under it, for each unbroken run of values.
   * @param {Series} series
   * @param {number} top
   */
  #trace({ tone, value }, top) {
    /** @type {[number, number][][]} */
    const runs = [[]];
    for (const interval of this.#intervals) {
      const amount = value(interval);
      if (amount === undefined || !interval.follows) runs.push([]);
      if (amount !== undefined) runs.at(-1)?.push([this.#x(interval), 100 - (100 * amount) / top]);
    }
    return runs.flatMap((run) => {
      if (run.length === 0) return [];
      // The closing step of no length makes a lone point a dot.
      const line = `M${run.join("L")}h0`;
      return [
        svg("path", { class: `line ${tone} ${run.length === 1 ? "lone" : ""}`, d: line }),
        svg("path", { class: `area ${tone}`, d: `${line}V100H${run[0][0]}Z` }),
      ];
    });
  }
}

/**
 * The next number whose half is round too.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}
