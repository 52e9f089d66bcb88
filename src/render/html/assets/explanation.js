// The verdict, the breakdown and the findings.

// A part that this does not know gets a colour of the series, and no words.
const PARTS = new Map([
  ["compute", ["#2fa675", "kernels at work"]],
  ["communication", ["#d4508b", "collectives with no compute beside them"]],
  ["copies", ["#e0a526", "copies with no compute beside them"]],
  ["launches", ["#3f7ee8", "the GPU waited for the next launch"]],
  ["syncs", ["#d9534a", "the GPU ran dry at a sync"]],
  ["allocations", ["#8a68dd", "the GPU waited for allocations"]],
  ["queries", ["#7d9a2e", "the GPU waited for slow queries"]],
  ["switches", ["#c77fb4", "the GPU waited for changes of device"]],
  ["loading", ["#a9805a", "the GPU waited for code to load"]],
  ["host", ["#e8823a", "the host was at other work"]],
  ["latency", ["#1fa5b8", "launched work had yet to start"]],
  ["profiler", ["#7b879e", "the profiler's own overhead"]],
  ["requests", ["#a9c4e8", "waiting for requests, which is no loss"]],
  ["unknown", ["#b4bbc8", "the trace does not say"]],
]);

// `parts` have a `name`, `ns` and a `colour`, and perhaps `words`.
function shareChart(parts) {
  const shown = parts.filter((part) => part.ns > 0).sort((a, b) => b.ns - a.ns);
  const whole = sum(shown.map((part) => part.ns));
  const tip = (part) => tipped(() => [el("h3", {}, part.name),
    el("p.small", {}, `${say.time(part.ns)}, ${say.percent(part.ns / whole)}`,
      part.words && `: ${part.words}`)]);
  const slice = (part) =>
    el("span", { style: `flex: ${(1000 * part.ns) / whole}; background: ${part.colour}`,
      ...tip(part) });
  const entry = (part) => el("li", tip(part), swatch(part.colour), part.name,
    el("span.muted", {}, say.time(part.ns)), el("b", {}, say.percent(part.ns / whole)));
  return shown.length > 0 &&
    [el("div.shares", {}, shown.map(slice)), el("ul.parts", {}, shown.map(entry))];
}

function familiesCard(families) {
  const chart = shareChart(families.map(({ name, total_ns: ns }, i) =>
    ({ name, ns, colour: FAMILY_COLOURS.get(name) ?? seriesColour(i) })));
  return chart && card("families", "GPU time by family", [], chart);
}

function breakdownCard({ breakdown, span_ns: spanNs }) {
  const chart = shareChart(Object.entries(breakdown ?? {}).map(([name, ns], i) => {
    const [colour, words] = PARTS.get(name) ?? [seriesColour(i)];
    return { name, ns, colour, words };
  }));
  const whole = el("span.small.muted", {}, `of ${say.time(spanNs)}`);
  return chart && card("breakdown", "Where the time went", whole, chart);
}

function verdictCard(explanation, processes) {
  const { verdict, summary, process, device } = explanation;
  const { span_ns: spanNs, step_ns: stepNs, steps } = explanation;
  const mood = { "gpu-bound": ".healthy", "no-gpu-work": ".idle" }[verdict] ?? "";
  const owner = processes.length > 1 ? `of ${processName(processes, process)}` : "explained";
  const figures = [
    spanNs > 0 && [say.time(spanNs), "steady span"],
    stepNs > 0 && [say.time(stepNs), "a step"],
    steps > 0 && [say.count(steps), steps === 1 ? "step" : "steps"],
    Number.isFinite(device) && [`GPU ${device}`, owner],
  ].filter(Boolean);
  const figure = ([value, words]) =>
    el("div", {}, el("b", {}, value), el("span.small.muted", {}, words));
  return el("section.card", { id: "verdict" }, el(`h2.verdict${mood}`, {}, verdict),
    el("p", {}, summary), figures.length > 0 && el("div.figures", {}, figures.map(figure)));
}

function findingItem(finding, spanNs, timeline) {
  const { rule, rank, lost_ns: lostNs, predicted_speedup: speedup, where, evidence, fix } = finding;
  const share = lostNs / spanNs, linked = timeline?.stretchOf(finding);
  const jump = () => {
    // Dragging over the text to copy it ends in a click too.
    if (!linked || !getSelection().isCollapsed) return;
    timeline.showEvidence(finding, () => item.classList.remove("chosen"));
    item.classList.add("chosen");
  };
  const item = el(linked ? "li.finding.linked" : "li.finding", { click: jump },
    el("div.stack", {}, el("h3", {}, rule),
      el("span.muted", {}, `${say.time(lostNs)} lost`, share <= 1 && `, ${say.percent(share)}`,
        Number.isFinite(rank) && `, rank ${rank}`),
      el("div.meter", {}, el("span", { style: `width: ${100 * clamp(share || 0, 0, 1)}%` }))),
    el("div.stack", {}, el("p.where.mono", {}, where), el("p", {}, evidence),
      el("p.fix", {}, el("b", {}, "Fix "), fix)),
    el("div.stack", {},
      Number.isFinite(speedup) &&
        el("b.gain", { title: "predicted" }, `${speedup.toFixed(2)}× faster`),
      linked ? el("button", { type: "button" }, "Show evidence")
        : timeline?.missing.length > 0 && el("span.small.muted", {}, "outside the timeline")));
  return item;
}

function findingsCard({ findings, span_ns: spanNs, verdict }, timeline) {
  if (verdict === "no-gpu-work" && findings.length === 0) return null;
  const items = findings.map((finding) => findingItem(finding, spanNs, timeline));
  return card("findings", "Findings", [], items.length > 0 ? el("ol.findings", {}, items)
    : el("p.muted", {}, "No rule found time worth winning back."));
}

function stepsCard({ step_kinds: kinds }) {
  if (!(kinds?.length > 1)) return null;
  const time = (heading, key) =>
    ({ heading, value: (kind) => kind[key], text: (kind) => say.time(kind[key]) });
  const columns = [
    { heading: "kind", style: "name", value: (kind) => kind.name },
    { heading: "steps", value: (kind) => kind.steps }, time("p50", "p50_ns"), time("p99", "p99_ns"),
  ];
  return card("steps", "Kinds of step", [], new Table(columns, kinds).element);
}

function ncuCard({ ncu }) {
  return ncu && card("ncu", "Next", [],
    el("p.small.muted", {}, "Nsight Compute can look inside the top kernel:"), el("pre", {}, ncu));
}
