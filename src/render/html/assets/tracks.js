// What the timeline stacks from top to bottom, and in which colours.

const HEIGHTS = { section: 22, work: 22, span: 17, series: 38, gap: 4 };

// In the order in which a thread shows them.
const BAND_WORDS = {
  ranges: "ranges", functions: "Python", operators: "operators", calls: "API calls",
  pauses: "pauses", overheads: "profiler",
};

const COUNTER_WORDS = new Map([
  ["device_bytes", "from the driver"], ["tensor_bytes", "in tensors"],
  ["gpu_page_fault_groups", "GPU page faults"], ["gpu_page_fault_ns", "time in faults"],
  ["cpu_page_faults", "CPU page faults"],
]);

// Light enough for dark labels, and strong enough for either background.
const FAMILY_COLOURS = new Map([
  ["product", "#6ea3f5"], ["convolution", "#57c2d6"], ["attention", "#a993f2"],
  ["elementwise", "#6fcb8f"], ["communication", "#ee88bd"], ["normalisation", "#b7cc5c"],
  ["reduction", "#4fc4b0"], ["indexing", "#cda27a"], ["layout", "#d39be3"], ["copy", "#f2b84b"],
  ["other", "#93a9c9"],
]);

// Indexed by tkn_api_class.
const CALL_CLASSES = [
  ["other", "#b4bbc8"], ["launch", "#8fb6f5"], ["copy", "#f2b84b"], ["copy", "#f2b84b"],
  ["sync", "#f5857a"], ["event", "#7fd0c3"], ["allocation", "#c79af0"], ["switch", "#e5a3c6"],
  ["query", "#d6c26b"], ["set-up", "#c9a888"],
];

// A span's name picks one of its kind's colours.
const SPAN_COLOURS = {
  ranges: ["#96b9ea", "#8fd0b3", "#b9aae8", "#e5c884", "#8ccadb", "#e5a9c3"],
  operators: ["#9fb4dc", "#9cc8c0", "#b6b0dd", "#a3c3dd", "#c4bcd3", "#abc8ad"],
  functions: ["#b5bdcb", "#c4bfb1", "#afc2bf"],
  pauses: ["#f59b62"],
  overheads: ["#9aa0ab"],
};

function hashOf(text) {
  let hash = 0;
  for (let i = 0; i < text.length && i < 200; i++) hash = (hash * 31 + text.charCodeAt(i)) >>> 0;
  return hash;
}

function processName(processes, index) {
  const { rank = null, pid = null } = processes[index] ?? {};
  return rank !== null ? `rank ${rank}` : pid !== null ? `process ${pid}` : `process #${index}`;
}

// Gives each event an index in `colours`. `kernels` has the family of each kernel's name.
function colourEvents(events, kernels) {
  const colours = [];
  const inks = new Uint8Array(events.count);
  const keys = { work: new Map(), calls: new Map() };
  const known = {};
  const choose = (kind, event) => {
    const name = events.texts[events.name[event]];
    const family = kernels.get(name)?.family ?? "other";
    const [word, colour] = kind === "work" ? [family, FAMILY_COLOURS.get(family) ?? "#93a9c9"]
      : kind === "calls" ? CALL_CLASSES[events.sort[event]] ?? CALL_CLASSES[0]
      : [kind, SPAN_COLOURS[kind][hashOf(name) % SPAN_COLOURS[kind].length]];
    keys[kind]?.set(word, colour);
    return colours.includes(colour) ? colours.indexOf(colour) : colours.push(colour) - 1;
  };
  for (const { band, first, end } of events.lines) {
    const byName = (known[band.kind] ??= new Int16Array(events.texts.length).fill(-1));
    for (let i = first; i < end; i++) {
      if (byName[events.name[i]] < 0) byName[events.name[i]] = choose(band.kind, i);
      inks[i] = byName[events.name[i]];
    }
  }
  return { colours, inks, keys };
}

// A section is a GPU or a host, and holds tracks: bands of events, and counters.
class Tracks {
  constructor(events, processes) {
    const all = [...events.bands, ...events.series];
    const byProcess = [...groupBy(all, (track) => track.process)];
    const rank = (index) => processes[index].rank ?? Infinity;
    byProcess.sort(([a], [b]) => rank(a) - rank(b) || a - b);
    this.sections = byProcess.flatMap(([process, tracks]) => {
      const prefix = byProcess.length > 1 ? `${processName(processes, process)} · ` : "";
      const onHost = (track) => track.kind in BAND_WORDS;
      const gpus = [...groupBy(tracks.filter((track) => !onHost(track)), (one) => one.device)];
      gpus.sort(([a], [b]) => a - b);
      // With many ranks, the first thing to see is their GPUs side by side.
      const host = { ...Tracks.host(tracks.filter(onHost)), folded: byProcess.length > 2 };
      return [...gpus.map(([device, own]) => Tracks.gpu(device, own)), host]
        .filter((section) => section.tracks.length > 0)
        .map((section) => ({ ...section, process, title: prefix + section.title }));
    });
    for (const section of this.sections)
      for (const track of section.tracks) track.section = section;
    this.stack();
  }

  static gpu(device, tracks) {
    const streams = tracks.filter((track) => track.lines).sort((a, b) => a.track - b.track);
    const counters = tracks.filter((track) => !track.lines);
    for (const stream of streams) stream.label = `stream ${stream.track}`;
    for (const one of counters) {
      const words = COUNTER_WORDS.get(one.name) ?? one.name;
      one.label = one.isMemory ? `memory ${words}` : words;
    }
    const title = [`GPU ${device}`, streams[0]?.owner].filter(Boolean).join(" · ");
    return { title, device, tracks: [...streams, ...counters] };
  }

  // The threads that call the GPU most come first.
  static host(bands) {
    const kinds = Object.keys(BAND_WORDS);
    const calls = (thread) => thread.find((band) => band.kind === "calls")?.count ?? 0;
    const threads = [...groupBy(bands, (band) => band.track).values()];
    threads.sort((a, b) => calls(b) - calls(a) || a[0].track - b[0].track);
    for (const thread of threads) {
      thread.sort((a, b) => kinds.indexOf(a.kind) - kinds.indexOf(b.kind));
      thread[0].label = `${thread[0].owner || "thread"} ${thread[0].track}`;
      for (const band of thread) band.aside = BAND_WORDS[band.kind];
    }
    for (const band of bands)
      band.folded = band.lines.length > (band.kind === "functions" ? 3 : 12);
    return { title: `Host · ${say.many(threads.length, "thread")}`, tracks: threads.flat() };
  }

  // A row is a section's heading, a line of events or a counter. A folded band keeps its top line.
  stack() {
    this.rows = [];
    this.height = 0;
    const add = (row, height) => {
      this.rows.push(Object.assign(row, { top: this.height, height }));
      this.height += height;
    };
    for (const section of this.sections) {
      add({ section }, HEIGHTS.section);
      section.top = this.height - HEIGHTS.section;
      for (const track of section.folded ? [] : section.tracks) {
        this.height += HEIGHTS.gap;
        if (!track.lines) add({ track, series: track, leads: true }, HEIGHTS.series);
        (track.folded ? track.lines.slice(0, 1) : track.lines ?? []).forEach((line, depth) => {
          line.top = this.height;
          add({ track, line, leads: depth === 0 }, HEIGHTS[track.kind] ?? HEIGHTS.span);
        });
      }
      this.height += section.folded ? 1 : HEIGHTS.gap;
    }
    this.bottoms = Float64Array.from(this.rows, (row) => row.top + row.height);
  }

  between(top, bottom) {
    const first = firstAtLeast(this.bottoms, 0, this.rows.length, top);
    const last = firstAtLeast(this.bottoms, first, this.rows.length, bottom);
    return this.rows.slice(first, last + 1).filter((row) => row.top <= bottom);
  }

  // Where a line's middle is, or that of whatever it is folded into.
  middleOf(line) {
    const { band } = line;
    if (band.section.folded) return band.section.top + HEIGHTS.section / 2;
    return (band.folded ? band.lines[0] : line).top + (HEIGHTS[band.kind] ?? HEIGHTS.span) / 2;
  }

  unfold(line) {
    line.band.section.folded = false;
    if (line !== line.band.lines[0]) line.band.folded = false;
    this.stack();
  }
}
