// Figures as caulk/units.py writes them, and the one way that text gets into the page.

function scaled(value, units, step) {
  let power = 0;
  while (Math.abs(value) / 1000 ** power >= 999.5 && power < units.length - 1) power++;
  const shown = value / 1000 ** power;
  // The ticks of an axis get as many digits as tell them apart.
  const digits = step ? 6 : Math.abs(shown) < 9.95 ? 1 : 0;
  return Number(shown.toFixed(digits)) + units[power];
}

const size = (bytes, step) => scaled(bytes, [" B", " kB", " MB", " GB", " TB", " PB"], step);
const signed = (bytes) => (bytes > 0 ? "+" : bytes < 0 ? "−" : "") + size(Math.abs(bytes));
const count = (value) => Math.round(value).toLocaleString("en-US");
const shortCount = (value) => scaled(value, ["", "k", "M", "B"], true);

function duration(seconds, mostParts = 2) {
  if (seconds < 120) return `${Number(seconds.toFixed(mostParts > 2 || seconds < 1 ? 2 : 1))} s`;
  const whole = Math.round(seconds);
  const parts = [[whole / 86400, "d"], [(whole / 3600) % 24, "h"], [(whole / 60) % 60, "min"], [whole % 60, "s"]];
  const first = parts.findIndex(([value]) => value >= 1);
  const shown = parts.slice(first, first + mostParts).filter(([value]) => value >= 1);
  return shown.map(([value, unit]) => `${Math.floor(value)} ${unit}`).join(" ");
}

// Strings among the children become text nodes, never markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child != null));
  return made;
}

// Straight between the points, and null beyond them.
function valueAt(xs, ys, x) {
  if (!xs.length || x < xs[0] || x > xs.at(-1)) return null;
  let low = 0;
  for (let high = xs.length - 1; low < high; ) {
    const middle = (low + high + 1) >> 1;
    if (xs[middle] <= x) low = middle;
    else high = middle - 1;
  }
  return xs[low] === x ? ys[low] : ys[low] + ((ys[low + 1] - ys[low]) * (x - xs[low])) / (xs[low + 1] - xs[low]);
}
