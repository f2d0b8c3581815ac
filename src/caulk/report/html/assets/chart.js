// One chart: lines, and perhaps a stack under them, a forecast, a limit and marks.

const tone = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const FONT = "system-ui, sans-serif";
const SECONDS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800]
  .concat([1, 2, 3, 6, 12].map((hours) => hours * 3600))
  .concat([1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 1e4, 1e5, 1e6, 1e7].map((days) => days * 86400));
const WHOLE_NUMBERS = Array.from({ length: 18 }, (_, power) => [1, 2, 5].map((digit) => digit * 10 ** power)).flat();
const AHEAD = 0.25; // of the run's length: how much of the forecast is shown at first
const NEAR = 1.5; // a limit further above the curve than this is named, and not drawn

function key(color, shape = "") {
  const made = element("span", `key ${shape}`);
  made.style.setProperty("--key", color);
  return made;
}

// The step at a time. Beyond the record, steps go on at the pace that they had between `from` and `to`.
function stepClock(steps, from, to) {
  const at = (time) => valueAt(steps.t, steps.v, Math.min(Math.max(time, steps.t[0]), steps.t.at(-1)));
  const pace = to > from ? (at(to) - at(from)) / (to - from) : 0;
  return { at, pace, ahead: (time) => at(to) + pace * (time - to) };
}

class Chart {
  // lines: [{name, color, t, v}]. stack: {t, base, parts: [{name, color, v}]}. marks: [{t, color, text}].
  constructor(box, options) {
    Object.assign(this, { box, marks: [], format: size, fromZero: true }, options);
    this.layOut();
    this.tip = element("div", "tip");
    this.tip.hidden = true;
    const axis = { stroke: tone("faint"), font: `12px ${FONT}`, ticks: { show: false }, grid: { stroke: tone("line"), width: 1 } };
    const line = (color, extra) => ({ stroke: color, width: 1.75, spanGaps: true, points: { show: false }, ...extra });
    const dots = (color, few) => ({ points: { show: few, size: 6, fill: color } });
    this.plot = new uPlot(
      {
        width: box.clientWidth,
        height: this.height,
        padding: [this.marks.length || this.outlook ? 20 : 10, 18, 0, 0],
        legend: { show: false },
        cursor: { y: false, points: { show: false }, bind: { dblclick: () => () => this.reset() } },
        scales: {
          x: { time: false, range: (_, min, max) => (this.window = min < max ? [min, max] : this.home) },
          y: { range: () => this.heights() },
        },
        axes: [
          {
            ...axis,
            grid: { show: false },
            size: 30,
            space: this.bySteps ? 56 : 76,
            incrs: this.bySteps ? WHOLE_NUMBERS : SECONDS,
            values: (_, ticks) => ticks.map((tick) => (this.bySteps ? shortCount(tick) : duration(tick, 4))),
          },
          { ...axis, size: 66, space: 42, incrs: WHOLE_NUMBERS, values: (_, ticks) => ticks.map((tick) => this.format(tick, true)) },
        ],
        series: [
          {},
          ...this.lines.map((one) => line(one.color, { fill: one.fill, ...dots(one.color, one.t.length < 12) })),
          line(tone("ink"), { dash: [5 * devicePixelRatio, 4 * devicePixelRatio] }),
        ],
        hooks: {
          drawAxes: [(plot) => this.clipped(plot, () => this.drawStack(plot))],
          draw: [(plot) => this.drawLabels(plot)],
          setCursor: [(plot) => this.hover(plot)],
          setScale: [() => this.onZoom?.()],
        },
      },
      [this.xs, ...this.columns, this.forecast],
      box,
    );
    box.append(this.tip);
    this.reset();
    this.followFingers();
    this.watcher = new ResizeObserver(() => {
      if (box.clientWidth && box.clientWidth !== this.plot.width) this.plot.setSize({ width: box.clientWidth, height: this.height });
    });
    this.watcher.observe(box);
  }

  destroy() {
    this.watcher.disconnect();
    this.plot.destroy();
    this.tip.remove();
  }

  // uPlot wants one row of x for all its series.
  layOut() {
    const course = this.outlook?.course ?? { t: [], v: [] };
    const seen = [...new Set([...this.lines, this.stack].flatMap((one) => one?.t ?? []))].sort((a, b) => a - b);
    const from = this.stack?.t[0] ?? seen[0];
    this.clock = this.steps.t.length ? stepClock(this.steps, from, course.t[0] ?? seen.at(-1)) : null;
    this.bySteps &&= !!this.clock && this.clock.at(seen.at(-1)) > this.clock.at(seen[0]);
    this.x = this.bySteps ? this.clock.at : (time) => time;
    const ahead = this.bySteps ? this.clock.ahead : this.x;
    const future = this.bySteps && !this.clock.pace ? [] : course.t;
    const near = future.length ? Math.min(seen.at(-1) + AHEAD * (seen.at(-1) - seen[0]), future.at(-1)) : 0;
    const times = [...future];
    for (let step = 1; step <= 20 && near > future[0]; step++) times.push(future[0] + ((near - future[0]) * step) / 20);
    this.rows = [...seen.map((t) => ({ t, x: this.x(t) })), ...times.map((t) => ({ t, x: ahead(t), isAhead: true }))];
    this.rows.sort((a, b) => a.x - b.x || a.t - b.t);
    this.xs = this.rows.map((row) => row.x);
    const column = (t, v, isAhead) => this.rows.map((row) => (row.isAhead === isAhead ? valueAt(t, v, row.t) : null));
    this.columns = this.lines.map((one) => column(one.t, one.v));
    this.forecast = column(course.t, course.v, true);
    const end = this.far ? this.xs.at(-1) : Math.max(this.x(seen.at(-1)), future.length ? ahead(near) : 0);
    this.home = end > this.xs[0] ? [this.xs[0], end] : [Math.max(this.xs[0] - 1, 0), end + 1];
    this.bands = this.stack ? this.pile() : [];
  }

  // What grew is piled on the base, and what shrank hangs from it.
  pile() {
    const level = this.stack.t.map(() => this.stack.base);
    const edges = { up: level, down: level };
    const bands = [{ color: tone("base"), from: level.map(() => 0), to: level }];
    for (const part of this.stack.parts) {
      for (const [way, pick] of [["up", Math.max], ["down", Math.min]]) {
        const from = edges[way];
        edges[way] = from.map((edge, index) => edge + pick(part.v[index], 0));
        bands.push({ color: part.color, from, to: edges[way], isLoss: way === "down" });
      }
    }
    return bands;
  }

  heights() {
    const [min, max] = this.window ?? this.home;
    let low = Infinity;
    let high = -Infinity;
    const see = (value, countsAsLow = true) => {
      if (value == null) return;
      high = Math.max(high, value);
      if (countsAsLow) low = Math.min(low, value);
    };
    // The ramp at the start and the drop at the exit would pull every axis to zero.
    const [start, end] = this.stack ? [this.stack.t[0], this.stack.t.at(-1)] : [0, Infinity];
    const showsStack = this.x(end) > min && this.x(start) < max;
    this.rows.forEach((row, index) => {
      if ((this.xs[index + 1] ?? row.x) < min || (this.xs[index - 1] ?? row.x) > max) return;
      for (const column of this.columns) see(column[index], !showsStack || (row.t >= start && row.t <= end));
      if (row.x <= max) see(this.forecast[index]);
    });
    this.stack?.t.forEach((time, index) => {
      if (this.x(time) >= min && this.x(time) <= max) for (const band of this.bands) see(band.to[index]);
    });
    if (high === -Infinity) return [0, 1];
    low = Math.min(low, high);
    const ceiling = this.outlook?.ceiling;
    const bottom = this.fromZero ? Math.min(low, 0) : Math.max(low - 0.15 * (high - low || high), Math.min(low, 0));
    if (ceiling != null && (this.far || ceiling - bottom <= NEAR * (high - bottom))) high = Math.max(high, ceiling);
    return [bottom, high + (this.outlook && high !== ceiling ? 0.12 : 0.05) * (high - bottom) || 1];
  }

  clipped({ ctx, bbox }, draw) {
    ctx.save();
    ctx.beginPath();
    ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
    ctx.clip();
    draw();
    ctx.restore();
  }

  drawStack(plot) {
    const { ctx } = plot;
    const across = this.stack?.t.map((time) => plot.valToPos(this.x(time), "x", true));
    for (const band of this.bands) {
      ctx.beginPath();
      across.forEach((x, index) => ctx.lineTo(x, plot.valToPos(band.to[index], "y", true)));
      for (let index = across.length; index--; ) ctx.lineTo(across[index], plot.valToPos(band.from[index], "y", true));
      ctx.fillStyle = band.color;
      ctx.globalAlpha = band.isLoss ? 0.4 : 0.78;
      ctx.fill();
    }
  }

  drawLabels(plot) {
    const { ctx, bbox } = plot;
    const dot = devicePixelRatio;
    const right = bbox.left + bbox.width;
    ctx.save();
    ctx.font = `${12 * dot}px ${FONT}`;
    ctx.textBaseline = "top";
    ctx.textAlign = "left";
    const ceiling = this.outlook?.ceiling;
    this.showsLimit = ceiling != null && ceiling <= plot.scales.y.max;
    if (this.outlook) {
      const y = this.showsLimit ? plot.valToPos(ceiling, "y", true) : bbox.top;
      ctx.fillStyle = tone(this.showsLimit ? "red" : "faint");
      if (this.showsLimit && y < bbox.top + bbox.height) ctx.fillRect(bbox.left, y, bbox.width, 1.5 * dot);
      ctx.fillText((this.showsLimit || ceiling == null ? "" : "↑ ") + this.outlook.label, bbox.left + 4 * dot, y + 6 * dot, bbox.width - 8 * dot);
    }
    if (this.stack) {
      const place = (time) => Math.min(Math.max(plot.valToPos(this.x(time), "x", true), bbox.left), right);
      const { t } = this.lines[0];
      ctx.fillStyle = tone("faint");
      ctx.textAlign = "center";
      for (const [text, ...times] of [["warm-up", t[0], this.stack.t[0]], ["not judged", this.stack.t.at(-1), t.at(-1)]]) {
        const [from, to] = times.map(place);
        if (to - from > ctx.measureText(text).width + 12 * dot) ctx.fillText(text, (from + to) / 2, bbox.top + bbox.height - 18 * dot);
      }
    }
    for (const mark of this.marks) {
      const x = plot.valToPos(this.x(mark.t), "x", true);
      if (x < bbox.left || x > right) continue;
      ctx.fillStyle = mark.color;
      ctx.beginPath();
      for (const [dx, dy] of [[-4, -12], [4, -12], [0, -4]]) ctx.lineTo(x + dx * dot, bbox.top + dy * dot);
      ctx.fill();
    }
    ctx.restore();
  }

  hover(plot) {
    const { idx, left, top } = plot.cursor;
    this.tip.hidden = idx == null || left < 0;
    if (this.tip.hidden) return;
    const row = this.rows[idx];
    const entry = (color, shape, name, value) => element("div", "", key(color, shape), name, element("b", "", value));
    const step = this.clock && `step ${count(row.isAhead ? this.clock.ahead(row.t) : this.clock.at(row.t))}, `;
    const entries = [element("div", "", element("b", "", (step ?? "") + duration(row.t)))];
    this.lines.forEach((one, index) => {
      const value = this.columns[index][idx];
      if (value != null) entries.push(entry(one.color, "line", one.name, this.format(value)));
    });
    if (row.isAhead) entries.push(entry(tone("ink"), "dashed", "forecast", size(this.forecast[idx])));
    for (const part of row.isAhead ? [] : (this.stack?.parts ?? [])) {
      const value = valueAt(this.stack.t, part.v, row.t);
      if (value) entries.push(entry(part.color, "", part.name, signed(value)));
    }
    const near = this.marks.filter((mark) => Math.abs(plot.valToPos(this.x(mark.t), "x") - left) <= 5);
    entries.push(...near.slice(0, 3).map((mark) => element("p", "faint", `▾ ${mark.text}`)));
    if (near.length > 3) entries.push(element("p", "faint", `and ${near.length - 3} more`));
    this.tip.replaceChildren(...entries);
    const x = plot.over.offsetLeft + left;
    const fitsRight = x + 14 + this.tip.offsetWidth <= this.box.clientWidth;
    this.tip.style.left = `${Math.max(fitsRight ? x + 14 : x - 14 - this.tip.offsetWidth, 0)}px`;
    this.tip.style.top = `${Math.max(Math.min(top, this.height - this.tip.offsetHeight - 30), 0)}px`;
  }

  reset() {
    this.plot.setScale("x", { min: this.home[0], max: this.home[1] });
  }

  get isZoomed() {
    return this.plot.scales.x.min !== this.home[0] || this.plot.scales.x.max !== this.home[1];
  }

  zoom(factor) {
    const { min, max } = this.plot.scales.x;
    this.show((min + max) / 2 - ((max - min) * factor) / 2, (max - min) * factor);
  }

  show(start, length) {
    const end = Math.max(this.home[1], this.xs.at(-1));
    length = Math.min(Math.max(length, (this.home[1] - this.home[0]) / 1e4), end - this.home[0]);
    const min = Math.min(Math.max(start, this.home[0]), end - length);
    this.plot.setScale("x", { min, max: min + length });
  }

  // uPlot knows only the mouse. One finger reads values; two zoom and pan.
  followFingers() {
    const { plot } = this;
    let held = [];
    const move = (event) => {
      const edge = plot.over.getBoundingClientRect();
      const at = [...event.touches].map((touch) => touch.clientX - edge.left);
      if (event.type === "touchstart") held = at.map((x) => plot.posToVal(x, "x"));
      if (at.length === 1) return plot.setCursor({ left: Math.min(Math.max(at[0], 0), edge.width), top: 0 });
      if (event.cancelable) event.preventDefault();
      const each = (held[1] - held[0]) / (at[1] - at[0]);
      if (each > 0 && each < Infinity) this.show(held[0] - at[0] * each, edge.width * each);
    };
    for (const type of ["touchstart", "touchmove"]) plot.over.addEventListener(type, move, { passive: false });
  }
}
