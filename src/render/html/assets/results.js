// The page of benchmark results, from the document of `bench --json`.

const FIRST_HISTOGRAMS = 24;

// What tells some of these results from the others: the name, parameters, the device or the mode.
function varyingTraits(results) {
  const keys = new Set(results.flatMap((result) => Object.keys(result.params ?? {})));
  const field = (name, key) => ({ name, of: (result) => result[key] });
  const param = (name) => ({ name, isParam: true, of: (result) => result.params?.[name] });
  const traits = [field("name", "name"), ...[...keys].map(param), field("on", "device"),
    field("mode", "mode"), field("cache", "l2")];
  // A failed case has no mode or cache of its own.
  const measured = results.filter((result) => !result.error);
  return traits.filter((trait) => {
    const among = trait.name === "mode" || trait.name === "cache" ? measured : results;
    const values = among.map(trait.of).filter((value) => value !== undefined && value !== null);
    trait.distinct = new Set(values.map(plain)).size;
    trait.isNumeric = values.every(Number.isFinite);
    return trait.distinct > 1;
  });
}

function describeBy(traits, result) {
  const known = traits.filter((trait) => (trait.of(result) ?? null) !== null);
  const word = (trait) => (trait.isParam ? `${trait.name}=` : "") + plain(trait.of(result));
  return known.map(word).join(" ");
}

function wholeCase({ name, params }) {
  const words = Object.entries(params ?? {}).map(([key, value]) => `${key}=${plain(value)}`);
  return [name, ...words].join(" ");
}

function chooser(label, names, change) {
  const select = el("select", { "aria-label": label, change },
    names.map((name) => el("option", {}, clip(name, 40))));
  select.hidden = names.length < 2;
  return select;
}

function sweepCard([name, results], choose) {
  const swept = varyingTraits(results.filter((result) => !result.error))
    .filter((trait) => trait.isParam && trait.isNumeric)
    .sort((a, b) => b.distinct - a.distinct).map((trait) => trait.name);
  const measures = MEASURES.filter((measure) =>
    results.some((result) => isPositive(measure.of(result, result.median_ns))));
  if (swept.length === 0 || measures.length === 0) return null;
  const body = el("div.stack");
  const draw = () => fill(body,
    sweepChart(results, swept[across.selectedIndex], measures[up.selectedIndex], choose));
  const up = chooser("Measure", measures.map((measure) => measure.name), draw);
  const across = chooser("Parameter", swept, draw);
  draw();
  return el("section.card.sweep", {}, el("div.bar", {}, el("h2", {}, `Sweep of ${clip(name, 80)}`),
    el("span.small.muted", {}, "medians and 95% intervals"), up, across), body);
}

function rooflineCards(results, choose) {
  const placed = results.filter((one) => [one.flops, one.bytes, one.flops_per_s].every(isPositive));
  return [...groupBy(placed, (result) => result.on)].map(([device, own]) =>
    el("section.card.roofline", {},
      el("div.bar", {}, el("h2", {}, "Roofline"), el("span.small.muted", {}, device)),
      rooflineChart(own, choose)));
}

function distributionsCard(results, choose) {
  const sampled = results.filter((result) => result.samples_ns.length > 0);
  const gallery = el("div.gallery");
  const more = button("Show more", () => add(MORE_ROWS));
  const add = (count) => {
    const first = gallery.children.length;
    gallery.append(...sampled.slice(first, first + count).map((result) =>
      el("figure", { click: () => choose(result), title: printable(clip(result.label, 500)) },
        el("h3", {}, clip(result.label, 500)), distribution(result))));
    more.hidden = gallery.children.length === sampled.length;
  };
  add(FIRST_HISTOGRAMS);
  const key = el("span.small.muted", {}, "The line is the median, and the band its 95% interval.");
  return sampled.length > 0 &&
    card("distributions", "Distributions", key, gallery, el("div", {}, more));
}

function resultColumns(results) {
  const rate = (heading, what) => ({
    heading, value: (result) => result[`${what}_per_s`],
    text: (result) => rateWithShare(result, what),
    note: "In brackets, the share of the measured ceiling",
  });
  const precision = (one) => (interval(one)
    ? Math.max(one.ci_high_ns / one.median_ns - 1, 1 - one.ci_low_ns / one.median_ns) : null);
  const check = (result) => (result.check === "none" ? null : result.check);
  const marked = (text, bad) => (bad ? el("span.failed", {}, text) : text ?? "-");
  // Many operators have too many parameters between them for a column each.
  const traits = new Set(results.map((result) => result.name)).size > 1 ? []
    : varyingTraits(results);
  const ofTrait = (trait) => (trait.isNumeric ? { heading: trait.name, value: trait.of }
    : { heading: trait.name, style: "text", value: (result) => plain(trait.of(result) ?? "-") });
  const label = (result) => result.label;
  return [
    ...(traits.length ? traits.map(ofTrait)
      : [{ heading: "case", style: "text", value: label, hint: label }]),
    timeColumn("time", "median_ns"),
    { heading: "±95%", value: precision, text: (result) => say.percent(precision(result)) },
    results.some((result) => result.mode !== "kernel") && timeColumn("device", "device_ns"),
    results.some((result) => result.device !== "cpu") && timeColumn("submit", "submit_ns"),
    timeColumn("wall", "wall_ns"),
    timeColumn("burst", "burst_ns"), timeColumn("sustained", "sustained_ns"),
    rate("FLOP/s", "flops"), rate("bytes/s", "bytes"),
    { heading: "check", style: "text", value: check,
      text: (one) => marked(check(one), one.check === "fail") },
    { heading: "notes", style: "text", value: (one) => one.notes || null,
      text: (one) => marked(one.notes || null, one.error) },
  ].filter((column) => column && results.some((result) => (column.value(result) ?? null) !== null));
}

function resultPanel(result) {
  const { mode, l2, timer, error, warnings, explanation, details } = result;
  const how = [result.on, timer && `${mode} mode, ${l2} cache, ${timer} timer`].filter(Boolean);
  const pre = el("pre");
  pre.textContent = details.trimEnd().split("\n").map(printable).join("\n");
  return el("div.stack", {}, el("h3", {}, wholeCase(result)),
    el("div.pair", {},
      el("div.stack", {}, facts([
        ["Measured", how.join(": ")], ["Error", error],
        ["Median", result.median_ns !== null && say.time(result.median_ns)],
        ["95% interval", interval(result)],
        ...(warnings ?? []).map((text) => ["Warning", text]),
        ...(explanation ?? []).map((text) => ["Note", text])])),
      result.samples_ns.length > 0 && sequenceChart(result)),
    details && pre);
}

// A note that several results share is shown once.
function resultCautions(results) {
  const failures = results.filter((result) => result.error || result.check === "fail").map((one) =>
    ["Failed", `${clip(one.label, 200)}: ${one.error ?? one.check_detail ?? "its check"}`]);
  const warned = results.flatMap((result) =>
    (result.warnings ?? []).map((text) => ({ text, result })));
  const whose = (own) =>
    (own.length > 1 ? `${own.length} results` : clip(own[0].result.label, 200));
  return [...failures, ...[...groupBy(warned, (one) => one.text)].map(([text, own]) =>
    ["Warning", results.length > 1 ? `${text} (${whose(own)})` : text])];
}

function machineFacts(environment) {
  const { date, host, os, cpu, gpus, driver, cuda, libraries, pytorch } = environment;
  const versions = Object.entries(libraries ?? {}).filter(([, library]) => library?.version);
  return facts([
    ["Date", date], ["Host", [host, os].filter(Boolean).join(", ")], ["CPU", cpu?.name],
    ["GPUs", Array.isArray(gpus) && gpus.map((gpu) => gpu?.name).join(", ")],
    ["Driver", driver && `${driver}, CUDA ${cuda}`], ["PyTorch", pytorch && plain(pytorch)],
    ["Libraries", versions.map(([name, { version }]) => `${name} ${version}`).join(", ")],
  ]);
}

// The parameters that all results share, and how all were measured.
function sharedSetting(results) {
  const varying = varyingTraits(results);
  const first = results.find((result) => result.timer) ?? results[0];
  const varies = (name) => varying.some((trait) => trait.name === name);
  const params = Object.entries(first?.params ?? {}).filter(([key]) => !varies(key));
  return first ? [
    !varies("name") && wholeCase({ name: first.name, params: Object.fromEntries(params) }),
    !varies("on") && first.on, first.timer && !varies("mode") && `${first.mode} mode`,
    first.timer && !varies("cache") && `${first.l2} cache`,
  ].filter(Boolean).join(" · ") : "";
}

function drawResults(data) {
  const { results, environment } = data;
  const byName = [...groupBy(results, (result) => result.name)];
  const settings = varyingTraits(results)
    .filter((trait) => !trait.isParam && trait.name !== "name");
  for (const [name, own] of byName) {
    const traits = [...varyingTraits(own).filter((trait) => trait.isParam), ...settings];
    for (const result of own) {
      result.label = `${name} ${describeBy(traits, result)}`.trim();
      result.notes = [result.error && "FAILED", ...result.warning_codes].filter(Boolean).join(", ");
      result.samples_ns ??= [];
    }
  }
  const panel = el("div.inspector", { hidden: "" });
  const choose = (result) => {
    fill(panel, resultPanel(result)).hidden = false;
    panel.scrollIntoView({ block: "nearest" });
  };
  const table = new Table(resultColumns(results), results, choose);
  const charts = [...byName.map((group) => sweepCard(group, choose)),
    ...rooflineCards(results, choose)];
  const names = byName.map(([name]) => name).join(", ");
  showPage(data, `bench ${names}`, notices(resultCautions(results)),
    charts.some(Boolean) && el("div.pair.charts", { id: "charts" }, charts),
    card("results", "Results", results.length > FIRST_ROWS && table.filter,
      el("p.small.muted", {}, sharedSetting(results)),
      results.length > 0 ? table.element : el("p.muted", {}, "There are no results."), panel),
    distributionsCard(results, choose),
    environment && card("machine", "Machine", [], machineFacts(environment)));
  if (results.length === 1) fill(panel, resultPanel(results[0])).hidden = false;
  return { results };
}

const page = openPage(drawResults);
