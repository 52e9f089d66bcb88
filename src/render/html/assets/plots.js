// Charts of benchmark results: sweeps, distributions and the roofline. Each result has a `label`,
// and `choose` shows one in full.

const MOST_CURVES = 20;
const BINS = 36;

// `of` turns the time of a call into the measure, so an interval converts as the median does.
const MEASURES = [
  { name: "time", say: say.time, of: (result, ns) => ns },
  { name: "FLOP/s", say: (rate) => say.rate(rate, "FLOP/s"),
    of: (one, ns) => (one.flops / ns) * 1e9 },
  { name: "bytes/s", say: (rate) => say.rate(rate), of: (one, ns) => (one.bytes / ns) * 1e9 },
];

const isPositive = (value) => Number.isFinite(value) && value > 0;
const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null));
const sayNumber = (value) => String(Number(value.toPrecision(12)));

function interval({ ci_low_ns: low, ci_high_ns: high }) {
  return low !== null && high !== null && `${say.time(low)} to ${say.time(high)}`;
}

function resultPoint(result, cx, cy, colour, choose) {
  const tip = () => [el("h3", {}, clip(result.label, 300)), facts([
    ["Median", say.time(result.median_ns)], ["95% interval", interval(result)],
    ["FLOP/s", result.flops_per_s && rateWithShare(result, "flops")],
    ["Bytes/s", result.bytes_per_s && rateWithShare(result, "bytes")],
    ["Notes", result.notes]])];
  return svg("circle.point",
    { cx, cy, r: 4.5, fill: colour, click: () => choose(result), ...tipped(tip) });
}

function rateWithShare(result, what) {
  const share = result[`${what}_share`];
  const rate = say.rate(result[`${what}_per_s`], what === "flops" ? "FLOP/s" : "B/s");
  return share === null ? rate : `${rate} (${say.percent(share)})`;
}

// Values that span more than an order of magnitude are easier to read by their logarithms.
function axisOver(values, label, fromZero) {
  const [low, high] = [smallest(values), largest(values)];
  if (low > 0 && high / low >= (fromZero ? 30 : 8)) return logAxis(low / 1.2, high * 1.2, label);
  const margin = (high - low) / 25;
  return fromZero ? linearAxis(0, high * 1.1, label)
    : linearAxis(low - margin, high + margin, label);
}

// The swept values themselves, less those that would crowd the one before.
function sweptAxis(values) {
  const axis = axisOver(values, sayNumber, false), ticks = [];
  for (const value of [...new Set(values)].sort((a, b) => a - b))
    if (!ticks.length || axis.place(value) - axis.place(ticks.at(-1)) > 0.11) ticks.push(value);
  return { ...axis, ticks };
}

// A parameter that follows the swept one, as n does when m = n, makes no curve of its own.
function splitIntoCurves(results, key) {
  const atEach = [...groupBy(results, (result) => result.params[key]).values()];
  const others = varyingTraits(results).filter((trait) => !trait.isParam ||
    atEach.some((same) => new Set(same.map((one) => plain(trait.of(one)))).size > 1));
  return [...groupBy(results, (result) => describeBy(others, result))].map(([name, own]) =>
    ({ name, results: own.sort((a, b) => a.params[key] - b.params[key]) }));
}

function sweepChart(results, key, measure, choose) {
  const at = (result, field) => measure.of(result, result[field] ?? result.median_ns);
  const known = results.filter((result) =>
    Number.isFinite(result.params?.[key]) && isPositive(at(result, "median_ns")));
  if (known.length === 0)
    return el("p.muted", {}, `No result has both ${key} and ${measure.name}.`);
  const all = splitIntoCurves(known, key), curves = all.slice(0, MOST_CURVES);
  const shown = curves.flatMap((curve) => curve.results);
  const ends = shown.flatMap((result) => [at(result, "ci_low_ns"), at(result, "ci_high_ns")]);
  const frame = {
    width: 640, height: 330, xTitle: key, title: `${measure.name} against ${key}`,
    x: sweptAxis(shown.map((result) => result.params[key])),
    y: axisOver(ends.filter(isPositive), measure.say, true),
  };
  const plot = chart(frame, (toX, toY) => curves.map((curve, i) => {
    const colour = seriesColour(i);
    const x = (result) => toX(result.params[key]);
    const y = (result, field) => toY(clamp(at(result, field), frame.y.low, frame.y.high));
    const line = (field) => curve.results.map((result) => `${x(result)},${y(result, field)}`);
    const whisker = (one) =>
      `M${x(one) - 4},${y(one, "ci_low_ns")}h8m-4,0V${y(one, "ci_high_ns")}m-4,0h8`;
    return [
      svg("polygon", { fill: colour, opacity: 0.16,
        points: [...line("ci_low_ns"), ...line("ci_high_ns").reverse()].join(" ") }),
      svg("polyline.curve", { stroke: colour, points: line("median_ns").join(" "),
        "stroke-dasharray": i < SERIES_COLOURS.length ? null : "6 4" }),
      curve.results.map((result) => [
        interval(result) && svg("path.whisker", { stroke: colour, d: whisker(result) }),
        resultPoint(result, x(result), y(result, "median_ns"), colour, choose)])];
  }));
  const name = (curve, i) => curve.name + (i < SERIES_COLOURS.length ? "" : " (dashed)");
  return [plot,
    curves.length > 1 && legend(curves.map((one, i) => [name(one, i), seriesColour(i)])),
    all.length > curves.length &&
      el("p.small.muted", {},
        `The first ${curves.length} of ${all.length} curves; the table has all.`)];
}

// One slow sample would squeeze the rest into a single bar, so far outliers are only counted.
function distribution(result) {
  const { samples_ns: samples, median_ns: median } = result;
  const sorted = Float64Array.from(samples).sort();
  const [lower, upper] = [0.25, 0.75]
    .map((share) => sorted[Math.floor(share * (sorted.length - 1))]);
  const reach = Math.max(6 * (upper - lower), upper / 20);
  const near = sorted.filter((ns) => ns >= lower - reach && ns <= upper + reach);
  const margin = (near.at(-1) - near[0]) / 50 || near[0] / 100 || 1;
  const [low, high] = [near[0] - margin, near.at(-1) + margin];
  const [width, base] = [280, 64];
  const toX = (ns) => clamp((ns - low) / (high - low), 0, 1) * width;
  const counts = new Array(BINS).fill(0);
  for (const ns of near) counts[Math.min(BINS - 1, Math.floor((toX(ns) / width) * BINS))]++;
  const unit = (base - 4) / largest(counts);
  const bar = (count, i) => count > 0 && svg("rect.bin", {
    x: (i * width) / BINS, width: width / BINS - 1, y: base - count * unit, height: count * unit,
    fill: seriesColour(0), "data-count": count });
  const [left, right] = [toX(result.ci_low_ns), toX(result.ci_high_ns)];
  const plot = svg("svg", { viewBox: `0 0 ${width} 80`, role: "img", "aria-label": "Histogram" },
    interval(result) &&
      svg("rect", { x: left, width: Math.max(0, right - left), height: base, fill: "#8892" }),
    counts.map(bar), svg("line.axis", { x2: width, y1: base, y2: base }),
    median !== null && svg("line.median", { x1: toX(median), x2: toX(median), y2: base + 3 }),
    svg("text", { y: 77 }, say.time(near[0])),
    svg("text", { x: width, y: 77, "text-anchor": "end" }, say.time(near.at(-1))));
  const far = samples.length - near.length;
  const range = `${say.time(sorted[0])} to ${say.time(sorted.at(-1))}`;
  return [el("p.small", {}, el("b", {}, say.time(median)),
    el("span.muted", {}, ` · ${say.many(samples.length, "sample")}`,
      far > 0 && `, ${say.count(far)} off the scale (${range})`)),
  plot];
}

// The samples in the order taken, which shows drift and throttling.
function sequenceChart({ samples_ns: samples }) {
  const [low, high] = [smallest(samples), largest(samples)];
  const margin = (high - low) / 15 || high / 100 || 1;
  const frame = {
    width: 640, height: 220, xTitle: "sample, in the order taken", title: "Samples in order",
    x: linearAxis(0, samples.length + 1, say.count, Math.max(1, roundStep(samples.length / 6))),
    y: linearAxis(low - margin, high + margin, say.time),
  };
  return chart(frame, (x, y) => svg("path", {
    stroke: seriesColour(0), "stroke-width": 4, "stroke-linecap": "round", opacity: 0.75,
    d: samples.map((ns, i) => `M${x(i + 1).toFixed(1)},${y(ns).toFixed(1)}h0`).join(""),
  }));
}

// For results of one device. Each data type has a ceiling of its own, and so a roof.
function rooflineChart(results, choose) {
  const intensity = (result) => result.flops / result.bytes;
  const roofed = results.filter((one) =>
    one.ceiling_flops_per_s > 0 && one.ceiling_bytes_per_s > 0);
  const ceilings = (one) => `${one.ceiling_flops_per_s} ${one.ceiling_bytes_per_s}`;
  const roofs = [...groupBy(roofed, ceilings)]
    .map(([, [one]]) =>
      ({ flops: one.ceiling_flops_per_s, bytes: one.ceiling_bytes_per_s,
        type: one.params?.dtype }));
  const across = [...results.map(intensity), ...roofs.map((roof) => roof.flops / roof.bytes)];
  const x = logAxis(smallest(across) / 3, largest(across) * 4, sayNumber);
  const up = [...results.map((result) => result.flops_per_s),
    ...roofs.flatMap((roof) => [roof.flops, roof.bytes * x.low])];
  const y = logAxis(smallest(up) / 1.5, largest(up) * 2, MEASURES[1].say);
  const kinds = varyingTraits(results).filter((trait) => !trait.isNumeric);
  const groups = [...groupBy(results, (result) => describeBy(kinds, result))];
  const frame = { width: 640, height: 330, x, y, xTitle: "FLOPs per byte", title: "Roofline" };
  const plot = chart(frame, (toX, toY) => [
    roofs.map(({ flops, bytes, type }) => [
      svg("polyline.roof", {
        points: [[x.low, bytes * x.low], [flops / bytes, flops], [x.high, flops]]
        .map(([at, rate]) => `${toX(at)},${toY(rate)}`).join(" ") }),
      svg("text", { x: toX(x.high), y: toY(flops) - 5, "text-anchor": "end" },
        type && `${clip(plain(type), 20)}: `, `${MEASURES[1].say(flops)}, ${say.rate(bytes)}`)]),
    groups.map(([, own], i) => own.map((result) =>
      resultPoint(result, toX(intensity(result)), toY(result.flops_per_s),
        seriesColour(i), choose)))]);
  return [plot, groups.length > 1 && legend(groups.map(([name], i) => [name, seriesColour(i)])),
    roofs.length === 0 &&
      el("p.small.muted", {}, "There is no roof, since no ceilings were measured.")];
}
