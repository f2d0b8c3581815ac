// The tree of holders. A branch's children are made when it is first opened.

const OPEN_SHARE = 0.4; // of the whole tree: the way to where most of it is stands open

function drawTree(box, rows, order) {
  const named = ([name, what, bytes, growth, kind, children]) => ({ name, what, bytes, growth, kind, children });
  const figure = (branch) => (order === "growth" ? (branch.growth ?? branch.bytes) : branch.bytes);
  const roots = rows.map(named);
  const sum = (pick) => roots.reduce((total, root) => total + Math.abs(pick(root) ?? 0), 0) || 1;
  const whole = { bytes: sum((root) => root.bytes), growth: sum((root) => root.growth), figure: sum(figure) };
  const leadsToFinding = (row) => row[4] || row[5].some(leadsToFinding);

  function bar(className, text, share) {
    const made = element("span", `bar ${className}`, text);
    made.style.setProperty("--share", `${Math.min(100 * share, 100)}%`);
    return made;
  }

  function level(branches, depth) {
    return branches.sort((a, b) => figure(b) - figure(a)).map((branch) => {
      const badge = branch.kind && element("span", `badge ${branch.kind === "filling" ? "fine" : "waste"}`, branch.kind);
      const name = element("span", "name", element("code", "", branch.name), " ", element("span", "faint", branch.what), " ", badge);
      name.style.setProperty("--depth", depth);
      const growth = bar(branch.growth < 0 ? "steady" : "waste", branch.growth ? signed(branch.growth) : "", Math.abs(branch.growth) / whole.growth);
      const row = element(branch.children.length ? "summary" : "div", "row", name, bar("note", size(branch.bytes), branch.bytes / whole.bytes), growth);
      if (!branch.children.length) return row;
      const details = element("details", "", row);
      const fill = () => details.children.length > 1 || details.append(...level(branch.children.map(named), depth + 1));
      details.addEventListener("toggle", fill);
      details.open = branch.children.some(leadsToFinding) || (!branch.kind && depth < 3 && figure(branch) >= OPEN_SHARE * whole.figure);
      if (details.open) fill();
      return details;
    });
  }

  const made = level(roots, 0);
  const rest = made.splice(made.length > 14 ? 10 : made.length);
  if (rest.length) {
    const name = element("span", "name faint", `${rest.length} more`);
    name.style.setProperty("--depth", 0);
    made.push(element("details", "", element("summary", "row", name), ...rest));
  }
  box.replaceChildren(...made);
}
