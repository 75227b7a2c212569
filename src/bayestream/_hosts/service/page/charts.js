"use strict";
// Numbers as text, and the three charts. A chart is redrawn whole, in its own pixels.
const DAY_MS = 86400e3, DIGIT_WIDTH = 9, EDGE = 10, AXIS_HEIGHT = 22;

const wholeDigits = (number) => Math.floor(Math.log10(Math.abs(number))) + 1;

// So many significant digits, but every whole one until a number is too long to read.
function figure(number, digits = 4) {
  if (!Number.isFinite(number)) return "–";
  const size = Math.abs(number);
  if (size >= 1e9 || (size < 1e-4 && size > 0)) {
    return number.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
  }
  return number.toLocaleString("en-GB", { maximumSignificantDigits: Math.max(digits, wholeDigits(size)) });
}

// The digits that these numbers need, for a gap of this size between them to show two of its own.
function digitsFor(numbers, gap, least = 4) {
  const needed = wholeDigits(Math.max(...numbers.map(Math.abs))) - wholeDigits(gap) + 2;
  return Number.isFinite(needed) ? Math.min(Math.max(needed, least), 15) : least;
}

const percent = (share, digits = 4) => figure(100 * share, digits) + "%";

function extent(values) {
  const finite = values.filter(Number.isFinite);
  const low = Math.min(...finite), high = Math.max(...finite), room = Math.abs(low) / 10 || 1;
  return high - low > 1e-12 * Math.abs(low) ? [low, high] : [low - room, low + room];
}

// Round values within a range, each with just the digits that tell it from the next.
function ticks([low, high], most) {
  const rough = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = rough * [1, 2, 5, 10].find((times) => (high - low) / (rough * times) <= most);
  const digits = Math.floor(Math.log10(Math.max(-low, high))) - Math.floor(Math.log10(step)) + 1;
  return Array.from({ length: most + 1 }, (_, at) => step * (Math.ceil(low / step) + at) + 0)
    .filter((tick) => tick <= high + step / 1e6)
    .map((tick) => [tick, figure(tick, Math.min(Math.max(digits, 1), 15))]);
}

// Empties a chart, draws its axes, and returns a function that adds a path through points.
function axes(svg, across, up, xTicks, yTicks = ticks(up, 6)) {
  const { width, height } = svg.getBoundingClientRect();
  const left = EDGE + DIGIT_WIDTH * Math.max(1, ...yTicks.map(([, label]) => label.length));
  const bottom = height - (xTicks.length ? AXIS_HEIGHT : EDGE);
  const scale = ([low, high], from, to) => (value) => from + (to - from) * (value - low) / (high - low);
  const x = scale(across, left + EDGE / 2, width - EDGE / 2), y = scale(up, bottom, EDGE);
  const add = (tag, attributes, text = "") => {
    const node = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.textContent = text;
  };
  svg.replaceChildren();
  add("path", { class: "rules", d: yTicks.map(([tick]) => `M${left},${y(tick)}H${width}`).join("") });
  for (const [tick, label] of yTicks) add("text", { x: left - 6, y: y(tick), "text-anchor": "end" }, label);
  for (const [tick, label] of xTicks) {
    const half = DIGIT_WIDTH * label.length / 2, middle = Math.min(Math.max(x(tick), half), width - half);
    add("text", { x: middle, y: height - 7, "text-anchor": "middle" }, label);
  }
  // An end that is not finite, or far away, is put at the chart's edge.
  const inside = (value) => Math.min(Math.max(y(value), 0), bottom + EDGE / 2).toFixed(1);
  return (name, ...lines) => add("path", {
    class: name,
    d: lines.filter((points) => points.length)
      .map((points) => "M" + points.map(([at, value]) => `${x(at).toFixed(1)},${inside(value)}`).join("L") + "h0")
      .join(""),
  });
}

const dots = (points) => points.map((point) => [point]);
const band = (rows) => [
  ...rows.map(([at, lower]) => [at, lower ?? -Infinity]),
  ...rows.map(([at, , upper]) => [at, upper ?? Infinity]).reverse(),
];

// Rows are [outcome, mean, lower, upper, time].
function drawLatest(svg, rows) {
  // A new model's first intervals are far wider than the rest, and may leave the picture.
  const up = extent(rows.flatMap((row, at) => row.slice(0, at < rows.length / 10 - 1 ? 1 : 4)));
  const path = axes(svg, [-0.5, rows.length - 0.5], up, []);
  const outcomes = (isHit) => dots(rows.map(([outcome], at) => [at, outcome])
    .filter(([at, outcome]) => (rows[at][2] <= outcome && outcome <= rows[at][3]) === isHit));
  path("band", band(rows.map(([, , lower, upper], at) => [at, lower, upper])));
  path("means", rows.map(([, mean], at) => [at, mean]));
  path("hits", ...outcomes(true));
  path("misses", ...outcomes(false));
}

// Steps are [time, mean, lower, upper, inner lower, inner upper].
function drawFan(svg, { steps, is_dated }, rows) {
  const [start, end] = [steps[0][0], steps.at(-1)[0]];
  const past = rows.map((row) => [row[4], row[0]]).filter(([time]) => time >= start - 3 * (end - start));
  const across = extent([...past.map(([time]) => time), start, end]);
  const isBrief = across[1] - across[0] < 10;
  const label = (time) => !is_dated ? String(time)
    : new Date(Math.round(time * DAY_MS)).toISOString().slice(isBrief ? 5 : 0, isBrief ? 16 : 10).replace("T", " ");
  const marked = start - across[0] > (end - start) ? [across[0], end] : [start, end];
  const up = extent([...past.map(([, outcome]) => outcome), ...steps.flatMap((step) => step.slice(1))]);
  const path = axes(svg, across, up, marked.map((time) => [time, label(time)]));
  path("band", band(steps.map(([time, , lower, upper]) => [time, lower, upper])));
  path("band", band(steps.map(([time, , , , lower, upper]) => [time, lower, upper])));
  path("means", steps.map(([time, mean]) => [time, mean]));
  path("hits", ...dots(past));
}

// Groups are [rows, mean risk, share of yes, lower, upper].
function drawReliability(svg, groups) {
  const bars = groups.map(([, risk, , lower, upper]) => [[risk, lower], [risk, upper]]);
  const range = [0, Math.min(1, 1.1 * Math.max(...bars.flat(2)))];
  const marks = ticks(range, 5).map(([tick]) => [tick, percent(tick)]);
  const path = axes(svg, range, range, marks, marks);
  path("ideal", range.map((end) => [end, end]));
  path("bars", ...bars);
  path("groups", ...dots(groups.map(([, risk, share]) => [risk, share])));
}
