// <minute-chart> draws the last hour as stacked bars, one for each minute.
import { now } from "./api.js";
import { sum } from "./format.js";

const { uPlot } = window;
const height = 170;
const hour = 3600;

const clockTime = (seconds) => new Date(seconds * 1000).toLocaleTimeString("en-GB", { timeStyle: "short" });

/** Steps for the axis. Bytes go in powers of two, so that their labels are round. */
const binarySteps = Array.from({ length: 50 }, (_, power) => 2 ** power);
const decimalSteps = Array.from({ length: 12 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();

/**
 * Its property spec is {label, format, isBytes, layers}, and never changes. Each layer is {label, field, colour},
 * from the bottom up. Its property minutes is the API's lastHour.
 */
class MinuteChart extends HTMLElement {
  #minutes = [];
  #plot;
  #resizing = new ResizeObserver(() => this.#plot?.setSize({ width: this.clientWidth, height }));

  set minutes(minutes) {
    this.#minutes = minutes;
    this.#plot?.setData(this.#data());
  }

  connectedCallback() {
    // The properties are set, and the element has a width, only once the whole view is in place.
    queueMicrotask(() => {
      if (!this.isConnected || this.#plot) return;
      this.#plot = new uPlot(this.#options(), this.#data(), this);
      this.querySelector("canvas").setAttribute("role", "img");
      this.querySelector("canvas").setAttribute("aria-label", `${this.spec.label}, over the last hour`);
      this.#resizing.observe(this);
    });
  }

  disconnectedCallback() {
    this.#resizing.disconnect();
    this.#plot?.destroy();
    this.#plot = undefined;
  }

  /** Each bar is as high as its layer and all below it, so the top one is drawn first. */
  #data() {
    const { layers } = this.spec;
    const times = this.#minutes.map((minute) => Date.parse(minute.start) / 1000);
    const tops = layers.map((_, i) =>
      this.#minutes.map((minute) => sum(layers.slice(0, i + 1), ({ field }) => minute[field])),
    );
    return [times, ...tops.toReversed()];
  }

  /** The legend gives the minute under the pointer, and otherwise the whole hour. */
  #series({ label, field, colour }) {
    const value = (_plot, _top, _series, index) => {
      const minutes = index === null ? this.#minutes : this.#minutes.slice(index, index + 1);
      return this.spec.format(sum(minutes, (minute) => minute[field]));
    };
    return {
      label,
      value,
      fill: colour,
      stroke: colour,
      width: 0,
      points: { show: false },
      paths: uPlot.paths.bars({ size: [0.85, 5] }),
    };
  }

  #options() {
    const { label, format, isBytes, layers } = this.spec;
    const axis = {
      stroke: () => getComputedStyle(this).color,
      grid: { stroke: "#8883", width: 1 },
      ticks: { show: false },
    };
    return {
      width: this.clientWidth,
      height,
      cursor: { drag: { x: false }, y: false, points: { show: false } },
      scales: {
        x: { range: () => [now() / 1000 - hour - 60, now() / 1000 + 60] },
        y: { range: (_plot, _min, max) => [0, Math.max(max * 1.1, isBytes ? 1024 : 2)] },
      },
      axes: [
        { ...axis, size: 28, values: (_plot, times) => times.map(clockTime) },
        {
          ...axis,
          label,
          labelFont: "12px system-ui",
          labelSize: 16,
          size: 64,
          incrs: isBytes ? binarySteps : decimalSteps,
          values: (_plot, steps) => steps.map(format),
        },
      ],
      series: [
        { label: "Time", value: (_plot, time) => (time === null ? "last hour" : clockTime(time)) },
        ...layers.map((layer) => this.#series(layer)).toReversed(),
      ],
    };
  }
}

customElements.define("minute-chart", MinuteChart);
