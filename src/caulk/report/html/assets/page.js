// What is chosen, and the parts of the page that follow it.

const data = JSON.parse(document.getElementById("data").textContent);
const find = (selector) => document.querySelector(selector);
const chosen = { record: 0, view: 0, tree: 0, axis: "steps", order: "growth", far: false, fromZero: null };
const charts = { memory: null, findings: [] };

// Parts that are no cause have quiet colours, and a cause has the same colour throughout the page.
const QUIET = { "other live memory": "#5fb3a1", "allocator slack": "#c9b458", "other processes": "#8f8fd6", unexplained: "#8b95a3" };
const FIXED = { ...QUIET, filling: "#4c8fe0", retained: "#e5595f" };
const LOUD = ["#ee8a3c", "#b667cf", "#e06aa8", "#3fb0d0", "#7fae3e", "#a9744f", "#d4483b", "#6a6fdc"];
const colors = new Map(Object.entries(FIXED));
const colorOf = (name) => colors.get(name) ?? colors.set(name, LOUD[(colors.size - Object.keys(FIXED).length) % LOUD.length]).get(name);
const MARKS = { "garbage collection": "green", governor: "blue", "--fix": "blue", "failed allocation": "red", peak: "amber", compile: "amber" };
const markColor = (kind) => tone(MARKS[kind] ?? "faint");

const record = () => data.records[chosen.record];
const press = (button, isOn) => button.setAttribute("aria-pressed", isOn);
const pressOne = (group, value) => group.querySelectorAll("button").forEach((button) => press(button, button.value === value));
const tableRow = (tag, ...cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
const isWorthNaming = (part) => !(part.key in QUIET) || part.v.some((bytes) => Math.abs(bytes) >= 1e6);
const growthOf = (view) => view.stack?.parts.reduce((sum, part) => sum + part.v.at(-1), 0);

function drawMemory() {
  const view = record().views[chosen.view];
  const stack = view.stack && { ...view.stack, parts: view.stack.parts.map((part) => ({ ...part, color: colorOf(part.key) })) };
  const isOwn = (mark) => (view.isDevice ? ["GPU cache", "governor"].includes(mark.kind) : [null, mark.process].includes(view.process));
  const marks = record().marks.filter(isOwn).map((mark) => ({ ...mark, color: markColor(mark.kind) }));
  // From zero, a cause that is small beside the rest would be a sliver. But noise must not be blown up.
  const isSliver = stack?.parts.some((part) => !(part.key in QUIET) && part.v.at(-1) > 0) && growthOf(view) < stack.base / 4;
  const fromZero = chosen.fromZero ?? (!isSliver || chosen.far);
  const isEmpty = !view.total.t.length;
  charts.memory?.destroy();
  charts.memory = isEmpty ? null : new Chart(find("#chart"), {
    height: innerWidth < 560 ? 280 : 360,
    lines: [{ name: view.measure, color: tone("ink"), ...view.total }],
    steps: record().steps,
    bySteps: chosen.axis === "steps",
    outlook: view.outlook,
    far: chosen.far && !!view.outlook,
    onZoom: () => (find("#zoom-reset").disabled = !charts.memory?.isZoomed),
    stack, marks, fromZero,
  });
  find("#view").value = chosen.view;
  find("#memory .controls").hidden = isEmpty && data.records.length + record().views.length === 2;
  find("#axis [value=steps]").disabled = !record().steps.t.length;
  pressOne(find("#axis"), charts.memory?.bySteps ? "steps" : "time");
  find("#far").disabled = view.outlook?.ceiling == null && !view.outlook?.course.t.length;
  find("#far").textContent = view.outlook?.course.t.length ? "Whole forecast" : "Up to the limit";
  press(find("#far"), chosen.far && !!view.outlook);
  press(find("#zero"), fromZero);
  drawLegend(view, stack, marks);
  drawEvents(marks);
  find("#caption").textContent = isEmpty ? "The record has no measurement of this memory." : [
    stack ? `The colors split the change in memory after warm-up, ${signed(growthOf(view))}, by its cause.`
      : "Too little was seen here to split the growth by its cause.",
    stack?.parts.some((part) => part.v.at(-1) < -stack.base / 200) ? "What shrank is drawn below the level at the end of warm-up." : "",
    fromZero ? "" : "The axis does not start at zero.",
    matchMedia("(pointer: coarse)").matches ? "Touch for values, and pinch to zoom." : "Drag to zoom, and double-click to go back.",
  ].join(" ");
}

function drawLegend(view, stack, marks) {
  const item = (color, shape, name, value) => element("li", "", key(color, shape), name, value && element("b", "", value));
  find("#legend").replaceChildren(...[
    view.total.t.length && item(tone("ink"), "line", view.measure),
    view.outlook?.course.t.length && item(tone("ink"), "dashed", "forecast"),
    ...(stack?.parts ?? []).filter(isWorthNaming).map((part) => item(part.color, "", part.name, signed(part.v.at(-1)))),
    stack && item(tone("base"), "", "at the end of warm-up", size(stack.base)),
    ...[...new Set(marks.map((mark) => mark.kind))].map((kind) => item(markColor(kind), "mark", kind)),
  ].filter(Boolean));
}

function drawEvents(marks) {
  const events = find("#events");
  const names = new Map(record().views.map((view) => [view.process, view.name]));
  const more = record().hiddenMarks ? ` (${count(record().hiddenMarks)} more of the run's are left out)` : "";
  events.hidden = !marks.length;
  events.firstChild.textContent = `${count(marks.length)} ${marks.length === 1 ? "event" : "events"}${more}`;
  const rows = () => marks.map((mark) => tableRow("td", duration(mark.t), element("span", "", mark.text, " ", element("span", "faint", names.get(mark.process)))));
  events.ontoggle = () => events.querySelector("table").replaceChildren(...(events.open ? rows() : []));
  events.ontoggle();
}

function drawFindings() {
  charts.findings.forEach((chart) => chart.destroy());
  charts.findings = [...document.querySelectorAll(".finding")].flatMap((card, index) => {
    const traces = data.findings[index].filter((trace) => trace.t.length);
    const trace = traces.find((one) => one.record === chosen.record) ?? traces[0];
    card.querySelector("figure").hidden = !trace;
    if (!trace) return [];
    const color = colorOf(card.dataset.kind);
    const chart = new Chart(card.querySelector(".chart"), {
      height: 180,
      lines: [{ name: trace.measure, color, fill: `${color}30`, t: trace.t, v: trace.v }],
      format: trace.isCount ? count : size,
      steps: data.records[trace.record].steps,
      bySteps: chosen.axis === "steps",
    });
    const on = data.records.length > 1 ? ` on ${find("#record").options[trace.record].text}` : "";
    const caption = `${trace.measure}${on}, by ${chart.bySteps ? "step" : "time"}`;
    card.querySelector("figcaption").textContent = caption[0].toUpperCase() + caption.slice(1);
    return [chart];
  });
}

function drawHolders() {
  const tree = record().trees[chosen.tree];
  find("#holders").hidden = !tree;
  if (!tree) return;
  const isJudged = tree.roots[0][3] != null;
  find("#tree-of").value = chosen.tree;
  find("#order [value=growth]").disabled = !isJudged;
  pressOne(find("#order"), isJudged ? chosen.order : "size");
  drawTree(find("#tree"), tree.roots, chosen.order);
  find("#tree-caption").textContent = `From the heap snapshot ${duration(tree.t)} into the run. Each size includes the rows below it, and [*] stands for all of a container's items. `
    + (isJudged ? "Growth is since the warm-up." : "Too little of this process was seen to measure its growth.");
}

function drawProcesses() {
  const rows = record().views.flatMap((view, index) => {
    if (view.process == null) return [];
    const button = element("button", "", view.name);
    button.onclick = () => {
      chooseView(index);
      find("#memory").scrollIntoView();
    };
    const { t, v } = view.total;
    return [tableRow("td", button, size(Math.max(...v)), view.stack ? signed(growthOf(view)) : "too little seen", duration(t.at(-1) - t[0]))];
  });
  const hidden = record().hiddenViews;
  find("#processes").hidden = rows.length < 2;
  find("#processes table").replaceChildren(tableRow("th", "Process", "Peak", "Growth", "Seen for"), ...rows);
  find("#processes p").textContent = "Memory that processes share counts in full for each, and once for the whole run."
    + (hidden ? ` ${count(hidden)} smaller processes are not listed.` : "");
}

function chooseView(index) {
  const tree = record().trees.findIndex((one) => one.view === index);
  Object.assign(chosen, { view: index, fromZero: null, tree: tree < 0 ? chosen.tree : tree });
  drawMemory();
  drawHolders();
}

function chooseRecord(index) {
  const { views, trees, firstView, firstTree } = data.records[index];
  Object.assign(chosen, { record: index, view: firstView, fromZero: null, tree: firstTree });
  find("#view").replaceChildren(...views.map((view, number) => new Option(view.name, number)));
  find("#tree-of").replaceChildren(...trees.map((tree, number) => new Option(tree.name, number)));
  drawCharts();
  drawHolders();
  drawProcesses();
}

function drawCharts() {
  drawMemory();
  drawFindings();
}

function on(selector, type, change, draw) {
  find(selector).addEventListener(type, (event) => {
    if (event.target.value === undefined) return;
    change(event.target);
    draw?.();
  });
}

const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => {
  root.classList.toggle("dark", prefersDark.matches);
  drawCharts();
});
on("#theme", "click", () => root.classList.toggle("dark"), drawCharts);
on("#record", "change", (select) => chooseRecord(select.selectedIndex));
on("#view", "change", (select) => chooseView(select.selectedIndex));
on("#tree-of", "change", (select) => (chosen.tree = select.selectedIndex), drawHolders);
on("#axis", "click", (button) => (chosen.axis = button.value), drawCharts);
on("#order", "click", (button) => (chosen.order = button.value), drawHolders);
on("#far", "click", () => (chosen.far = !chosen.far), drawMemory);
on("#zero", "click", (button) => (chosen.fromZero = button.getAttribute("aria-pressed") !== "true"), drawMemory);
on("#zoom-in", "click", () => charts.memory?.zoom(0.5));
on("#zoom-out", "click", () => charts.memory?.zoom(2));
on("#zoom-reset", "click", () => charts.memory?.reset());

root.classList.toggle("dark", prefersDark.matches);
root.classList.add("ready");
find("#record").selectedIndex = data.findings[0]?.[0]?.record ?? 0;
chooseRecord(find("#record").selectedIndex);
