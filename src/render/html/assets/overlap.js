// The page of truekern overlap: speed-ups, timelines, and latency against throughput.

const times = (value) => (Number.isFinite(value) ? `${value.toFixed(2)}×` : "-");

const wordColumn = (heading, key) => ({ heading, value: (row) => row[key], style: "text" });

function figureColumn(heading, key, text = times) {
  return { heading, value: (row) => row[key], text: (row) => text(row[key]) };
}

const speedupColumns = [figureColumn("speed-up", "speedup"), {
  heading: "95% interval",
  value: (row) => row.ci_high - row.ci_low,
  text: (row) => `${times(row.ci_low)} to ${times(row.ci_high)}`,
}];

const lanesEnd = (lanes) => largest([1, ...lanes.flat().map(([, end]) => end)]);

// Every picture has the same axis, so that their lengths can be compared.
function lanesPicture(data, { name, lanes, why, speedup }, endNs) {
  const [width, row, left] = [1400, 22, 170];
  const axis = linearAxis(0, endNs, say.time);
  const toX = (ns) => left + (width - left - 40) * axis.place(ns);
  const bottom = row * lanes.length;
  const bar = (job) => ([start, end, kernel]) => svg("rect.span", {
    x: toX(start), y: job * row + 2, width: Math.max(0.6, toX(end) - toX(start) - 0.6),
    height: row - 4, fill: seriesColour(job),
    ...tipped(() => [el("div", {}, clip(data.kernels[kernel] ?? "", 300)), say.time(end - start)]),
  });
  return el("div.stack.lanes", {},
    el("h3", {}, name, speedup && `: ${times(speedup)}`), why && el("p.small.muted", {}, why),
    svg("svg", { viewBox: `0 0 ${width} ${bottom + 20}`, role: "img", "aria-label": name },
      axis.ticks.map((tick) => [
        svg("line.rule", { x1: toX(tick), x2: toX(tick), y1: 0, y2: bottom }),
        svg("text", { x: toX(tick), y: bottom + 14, "text-anchor": "middle" },
          trimZeros(say.time(tick)))]),
      lanes.map((lane, job) => [
        svg("text", { x: left - 10, y: job * row + 15, "text-anchor": "end" },
          clip(data.workloads[job].label, 24)),
        lane.map(bar(job))])));
}

function lanesCard(data) {
  const pictures = [{ name: "serial", lanes: data.serial_lanes }, ...data.placements]
    .filter(({ lanes }) => lanes);
  const endNs = largest(pictures.map(({ lanes }) => lanesEnd(lanes)));
  return pictures.length > 0 && card("lanes", "Timelines", [],
    el("p.small.muted", {}, `${say.many(data.rounds, "round")} of one call each, by the kernels' `,
      "own timestamps."),
    pictures.map((picture) => lanesPicture(data, picture, endNs)));
}

function protectionCard({ protection, workloads }) {
  const rows = protection.placements;
  const points = rows.filter((row) => row.throughput !== null);
  const limit = protection.most_slowdown * rows[0].p99_ns;
  const latencies = [limit, ...points.map((row) => row.p99_ns)];
  const plot = chart({
    width: 900, height: 300, title: "p99 against throughput", xTitle: "others' speed, relative to alone",
    x: linearAxis(0, largest([1, ...points.map((row) => row.throughput)]), say.percent),
    y: linearAxis(0, largest(latencies) * 1.1, say.time),
  }, (toX, toY) => [
    svg("line.roof", { x1: toX(0), x2: toX(1), y1: toY(limit), y2: toY(limit) }),
    points.map((row) => svg("circle.point", {
      cx: toX(row.throughput), cy: toY(row.p99_ns), r: 6, fill: seriesColour(row.meets ? 2 : 7),
      ...tipped(() => `${row.name}: ${say.time(row.p99_ns)}`),
    }))]);
  const verdict = (row) => (row.check === "fail" ? "wrong output"
    : row.meets ? "yes" : row.overloaded ? "piles up" : "no");
  return card("protection", `Protecting ${workloads[protection.workload - 1].label}`, [],
    facts([["Limit", `${times(protection.most_slowdown)} its p99 alone (the line)`],
      ["Traffic", `${say.many(protection.requests, "request")}, ${say.percent(protection.load)} load`],
      ["Choice", protection.best ?? "none"]]),
    el("div.pair", {}, plot, new Table([
      wordColumn("placement", "name"), timeColumn("p50", "p50_ns"), timeColumn("p99", "p99_ns"),
      figureColumn("slowdown", "slowdown"), figureColumn("the rest", "throughput", say.percent),
      { heading: "within limit", value: verdict, style: "text" }], rows).element));
}

function pairingsCard({ pairings, workloads }) {
  const pair = (row) => row.workloads.map((place) => workloads[place - 1].label).join(" + ");
  return card("pairs", "Pairs", [], new Table([
    { heading: "pair", value: pair, style: "text" }, ...speedupColumns,
    figureColumn("ceiling", "ceiling"), wordColumn("placement", "placement")], pairings).element);
}

function drawOverlap(data) {
  const { workloads, placements } = data;
  const best = placements.find(({ name }) => name === data.best);
  const slowdowns = workloads.map(({ label }, job) => ({
    heading: `${clip(label, 24)} slowed`, value: (row) => row.slowdowns[job],
    text: (row) => times(row.slowdowns[job]),
  }));
  const setting = ({ params }) => Object.entries(params).map((pair) => pair.join("=")).join(" ");
  showPage(data, `overlap ${workloads.map(({ label }) => label).join(" + ")}`,
    notices([...data.unavailable.map(({ what, why }) => ["Unavailable", `${what}: ${why}.`]),
      ...data.warnings.map((warning) => ["Warning", warning])]),
    card("verdict", best ? `${best.name}: ${times(best.speedup)}` : "In sequence", [], facts([
      ["Device", data.on], ["In sequence", `${say.time(data.serial_ns)} a round`],
      ["Ceiling", times(data.ceiling)], ["Afresh", data.afresh && times(data.afresh.speedup)],
      ["Limit", best?.why]])),
    card("workloads", "Alone", [], new Table([
      wordColumn("workload", "label"), timeColumn("alone", "alone_ns"), wordColumn("bound by", "bound"),
      figureColumn("of FLOP/s", "flops_share", say.percent),
      figureColumn("of bytes/s", "bytes_share", say.percent),
      figureColumn("grids cover", "reach", say.percent), figureColumn("half the SMs", "half_slowdown"),
      figureColumn("memory probe", "probe_slowdown"),
      { heading: "case", value: setting, style: "text" }], workloads).element),
    placements.length > 0 && card("placements", "Together", [], new Table([
      wordColumn("placement", "name"), ...speedupColumns,
      figureColumn("together", "overlap_fraction", say.percent), ...slowdowns,
      wordColumn("limit", "limit"), wordColumn("check", "check")], placements).element),
    data.pairings && pairingsCard(data),
    data.protection?.placements.length > 0 && protectionCard(data), lanesCard(data));
  return data;
}

const page = openPage(drawOverlap);
