// The tree of holders. A branch's children are made when it is first opened.

const MOST_ROWS = 8; // of one level, before the rest are folded
const OPEN_SHARE = 0.4; // of the whole tree: the way to where most of it is stands open

function drawTree(box, rows, order) {
  // `rise` is the most that anything in a branch grew, so that a part that shrank hides no part that grew.
  function named([name, what, bytes, growth, kind, below]) {
    const children = below.map(named);
    const rise = children.reduce((most, child) => Math.max(most, child.rise), Math.max(growth, 0));
    return { name, what, bytes, growth, kind, children, rise, hasFinding: children.some((child) => child.kind || child.hasFinding) };
  }
  const figure = (branch) => (order === "growth" && branch.growth != null ? branch.rise : branch.bytes);
  const inOrder = (a, b) => figure(b) - figure(a) || Math.abs(b.growth) - Math.abs(a.growth) || b.bytes - a.bytes;
  const roots = rows.map(named);
  const sum = (pick) => roots.reduce((total, root) => total + pick(root), 0) || 1;
  const whole = { bytes: sum((root) => root.bytes), growth: sum((root) => Math.max(root.rise, -root.growth)), figure: sum(figure) };

  function bar(className, text, share) {
    const made = element("span", `bar ${className}`, text);
    made.style.setProperty("--share", share < 0.01 ? 0 : Math.min(share, 1));
    return made;
  }

  function level(branches, depth) {
    const made = branches.sort(inOrder).map((branch) => {
      const badge = branch.kind && element("span", `badge ${branch.kind === "filling" ? "fine" : "waste"}`, branch.kind);
      const name = element("span", "name", element("code", "", branch.name), " ", element("span", "faint", branch.what), " ", badge);
      name.style.setProperty("--depth", depth);
      const growth = bar(branch.growth < 0 ? "steady" : "waste", branch.growth ? signed(branch.growth) : "", Math.abs(branch.growth) / whole.growth);
      const row = element(branch.children.length ? "summary" : "div", "row", name, bar("note", size(branch.bytes), branch.bytes / whole.bytes), growth);
      if (!branch.children.length) return row;
      const details = element("details", "", row);
      const fill = () => details.children.length > 1 || details.append(...level(branch.children, depth + 1));
      details.addEventListener("toggle", fill);
      details.open = branch.hasFinding || (!branch.kind && depth < 3 && figure(branch) >= OPEN_SHARE * whole.figure);
      if (details.open) fill();
      return details;
    });
    if (made.length <= MOST_ROWS + 2) return made;
    const name = element("span", "name faint", `${made.length - MOST_ROWS} more`);
    name.style.setProperty("--depth", depth);
    return [...made.slice(0, MOST_ROWS), element("details", "", element("summary", "row", name), ...made.slice(MOST_ROWS))];
  }

  box.replaceChildren(...level(roots, 0));
}
