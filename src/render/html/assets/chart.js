// Axes and frames for charts in SVG.

const SERIES_COLOURS = ["#3f7ee8", "#e8823a", "#2fa675", "#d4508b", "#8a68dd", "#1fa5b8",
  "#b89a1c", "#d9534a", "#7d9a2e", "#7b879e"];

const seriesColour = (index) => SERIES_COLOURS[index % SERIES_COLOURS.length];

// The least of 1, 2 or 5 times a power of ten that is at least `least`.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= least * (1 - 1e-9));
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step);
  const length = clamp(Math.floor(high / step) - first + 1, 0, 100);
  return Array.from({ length }, (_, i) => (first + i) * step);
}

// "2.500 ms" is "2.5 ms" on an axis.
function trimZeros(label) {
  return label.replace(/(\.\d*?)0+(?= |$)/, "$1").replace(/\.(?= |$)/, "");
}

// An axis has its `ticks`, their `label`, and each value's `place` from 0 to 1.
function linearAxis(low, high, label, step = roundStep((high - low || 1) / 6)) {
  const place = (value) => (high > low ? (value - low) / (high - low) : 0.5);
  return { low, high, label, place, ticks: multiples(step, low, high) };
}

function logAxis(low, high, label) {
  const [from, to] = [Math.log10(low), Math.log10(high)];
  const powers = multiples(Math.ceil((to - from) / 8) || 1, Math.floor(from), to);
  const ticks = powers.flatMap((power) => (to - from < 2.5 ? [1, 2, 5] : [1])
    .map((factor) => factor * 10 ** power)).filter((tick) => tick >= low && tick <= high);
  const place = (value) => (to > from ? (Math.log10(value) - from) / (to - from) : 0.5);
  return { low, high, label, place, ticks };
}

// `marks` gets the functions that turn values into coordinates.
function chart({ width, height, x, y, xTitle, title }, marks) {
  const [left, right, top, bottom] = [84, width - 28, 10, height - (xTitle ? 40 : 24)];
  const toX = (value) => left + (right - left) * x.place(value);
  const toY = (value) => bottom - (bottom - top) * y.place(value);
  const text = (px, py, anchor, words) =>
    svg("text", { x: px, y: py, "text-anchor": anchor }, words);
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
    x.ticks.map((tick) => [
      svg("line.rule", { x1: toX(tick), x2: toX(tick), y1: top, y2: bottom }),
      text(toX(tick), bottom + 16, "middle", trimZeros(x.label(tick)))]),
    y.ticks.map((tick) => [
      svg("line.rule", { x1: left, x2: right, y1: toY(tick), y2: toY(tick) }),
      text(left - 8, toY(tick) + 4, "end", trimZeros(y.label(tick)))]),
    svg("line.axis", { x1: left, x2: right, y1: bottom, y2: bottom }),
    xTitle && text((left + right) / 2, height - 5, "middle", clip(xTitle, 80)),
    marks(toX, toY));
}
