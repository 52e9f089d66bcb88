// Draws the timeline. Each line is shaded a column of pixels at a time, so a frame costs as much
// for a million events as for a thousand. A column's opacity is the density of its events, which
// keeps a GPU that idles between short kernels from looking busy.

const RULER_HEIGHT = 22;
const OVERVIEW_HEIGHT = 34;
const MOST_ARROWS = 300;
const LABEL_INK = "#141a26";

function fitCanvas(canvas, width, height) {
  const ratio = devicePixelRatio;
  const [across, down] = [Math.round(width * ratio), Math.round(height * ratio)];
  if (canvas.width !== across || canvas.height !== down) {
    Object.assign(canvas, { width: across, height: down });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  }
  const pen = canvas.getContext("2d");
  pen.setTransform(ratio, 0, 0, ratio, 0, 0);
  pen.clearRect(0, 0, width, height);
  pen.textBaseline = "middle";
  return pen;
}

function box(pen, colour, x, y, width, height, alpha = 1) {
  pen.fillStyle = colour;
  pen.globalAlpha = alpha;
  pen.fillRect(x, y, width, height);
  pen.globalAlpha = 1;
}

// "#rrggbb" as a pixel of an ImageData, with no alpha yet.
function pixelOf(colour) {
  const rgb = parseInt(colour.slice(1), 16);
  return (rgb >> 16) | (rgb & 0xff00) | ((rgb & 0xff) << 16);
}

// Every digit of a time in the largest unit that suits `size`: "1.250 003 ms".
function preciseTime(ns, size = ns) {
  const at = clamp(Math.floor(Math.log10(size) / 3), 0, 3);
  const digits = ns.toFixed(0).padStart(3 * at + 1, "0");
  const point = digits.length - 3 * at;
  const fraction = digits.slice(point).replace(/0+$/, "").replace(/(\d{3})(?=\d)/g, "$1 ");
  return `${digits.slice(0, point)}${fraction && "."}${fraction} ${["ns", "µs", "ms", "s"][at]}`;
}

class Painter {
  constructor(timeline) {
    this.timeline = timeline;
    this.events = timeline.events;
    this.pixels = timeline.palette.colours.map(pixelOf);
    this.strips = document.createElement("canvas");
    this.readTheme();
  }

  readTheme() {
    const style = getComputedStyle(document.documentElement);
    const names =
      ["card", "well", "line", "grid", "text", "muted", "accent", "bad", "sans", "mono"];
    this.theme =
      Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
    this.density = null;
  }

  // Fills one pixel for each column of a line. Returns the events with room for a label.
  shade(line, pixels) {
    const { events, timeline: { from, to, matches, palette: { inks } } } = this;
    const { start, end, busy } = events;
    const width = pixels.length, step = (to - from) / width, wide = [];
    for (let x = 0, first = line.first; x < width; x++) {
      first = firstAtLeast(end, first, line.end, from + x * step);
      if (first === line.end || start[first] > to) break;
      x = clamp(Math.floor((start[first] - from) / step), x, width - 1);
      const left = from + x * step, right = left + step;
      const past = Math.max(first + 1, firstAtLeast(start, first, line.end, right));
      const match = matches ? matches.firstOf(first, past) : -1;
      const strength = matches && match < 0 ? 0.22 : 1;
      const columns = Math.min(Math.floor((end[first] - left) / step), width - x);
      if (columns >= 3) {
        const pixel = this.pixels[inks[first]];
        pixels.fill(pixel | ((255 * strength) << 24), x, x + columns);
        // Neighbours of one colour would otherwise run together.
        if (end[first] < to) pixels[x + columns - 1] = pixel | ((90 * strength) << 24);
        wide.push(first);
        x += columns - 1;
        continue;
      }
      const share = match >= 0 ? 1 : clamp(events.covered(first, past, left, right) / step, 0, 1);
      const middle = firstAtLeast(busy, first + 1, past, (busy[first] + busy[past]) / 2) - 1;
      const alpha = 255 * strength * (0.38 + 0.62 * share);
      pixels[x] = this.pixels[inks[match >= 0 ? match : middle]] | (alpha << 24);
    }
    return wide;
  }

  drawLines(pen, rows) {
    const { gutter, plotWidth } = this.timeline;
    const width = Math.round(plotWidth * devicePixelRatio);
    if (rows.length === 0) return;
    const image = new ImageData(width, rows.length);
    const pixels = new Uint32Array(image.data.buffer);
    const wide = rows.map((row, i) =>
      this.shade(row.line, pixels.subarray(i * width, (i + 1) * width)));
    Object.assign(this.strips, { width, height: rows.length });
    this.strips.getContext("2d").putImageData(image, 0, 0);
    pen.imageSmoothingEnabled = false;
    pen.font = `11px ${this.theme.mono}`;
    const letter = pen.measureText("m").width;
    rows.forEach((row, i) => {
      pen.drawImage(this.strips, 0, i, width, 1, gutter, row.top, plotWidth, row.height - 1);
      for (const event of wide[i]) this.drawLabel(pen, event, row, letter);
    });
  }

  drawLabel(pen, event, row, letter) {
    const { timeline, events } = this;
    const left = Math.max(timeline.toX(events.start[event]), timeline.gutter) + 4;
    const room = Math.min(timeline.toX(events.end[event]), timeline.width) - left - 3;
    if (room < 4 * letter) return;
    const faded = timeline.matches && timeline.matches.firstOf(event, event + 1) < 0;
    pen.fillStyle = faded ? this.theme.muted : LABEL_INK;
    const label = printable(clip(timeline.shortName(event), Math.floor(room / letter)));
    pen.fillText(label, left, row.top + row.height / 2, room);
  }

  drawSeries(pen, { series, top, height }) {
    const { from, to, gutter, plotWidth } = this.timeline;
    const peaks = columnPeaks(series, from, to, Math.floor(plotWidth));
    pen.beginPath();
    peaks.forEach((peak, x) => {
      if (x > 0 && x < peaks.length - 1 && peak === peaks[x - 1] && peak === peaks[x + 1]) return;
      const share = clamp(peak / series.peak || 0, 0, 1);
      pen.lineTo(gutter + x, top + height - 1 - (height - 3) * share);
    });
    pen.strokeStyle = pen.fillStyle = this.theme.accent;
    pen.stroke();
    pen.lineTo(gutter + plotWidth, top + height);
    pen.lineTo(gutter, top + height);
    pen.globalAlpha = 0.14;
    pen.fill();
    pen.globalAlpha = 1;
  }

  drawHeading(pen, { section, top, height }) {
    const { theme, timeline: { width } } = this;
    box(pen, theme.well, 0, top, width, height);
    box(pen, theme.line, 0, top, width, 1);
    pen.font = `600 12px ${theme.sans}`;
    pen.fillStyle = theme.text;
    const title = `${section.folded ? "▸" : "▾"}  ${printable(clip(section.title, 200))}`;
    pen.fillText(title, 8, top + height / 2 + 1);
  }

  drawTrackName(pen, { track, series, top, height }) {
    const { theme, timeline: { gutter, width } } = this;
    const y = top + Math.min(height, HEIGHTS.work) / 2;
    if (track.label && track !== track.section.tracks[0])
      box(pen, theme.grid, 0, top - HEIGHTS.gap / 2 - 1, width, 1);
    pen.font = `11px ${theme.sans}`;
    pen.fillStyle = theme.muted;
    if (series) pen.fillText(`peak ${series.say(series.peak)}`, 12, y + 15, gutter - 20);
    const depth = track.lines?.length > 1 ? (track.folded ? ` ▸${track.lines.length}` : " ▾") : "";
    const aside = (track.aside ?? "") + depth;
    const room = gutter - 26 - pen.measureText(aside).width;
    pen.fillText(aside, room + 18, y);
    pen.fillStyle = theme.text;
    // The end of a thread's name is its id.
    let label = printable((track.label ?? "").slice(-40));
    while (label.length > 2 && pen.measureText(label).width > room) label = `…${label.slice(2)}`;
    pen.fillText(label, 12, y);
  }

  outline(pen, event, colour) {
    const { timeline, events } = this;
    const line = events.lineOf(event);
    const [left, right] = timeline.toStretch(events.start[event], events.end[event]);
    const height = HEIGHTS[line.band.kind] ?? HEIGHTS.span;
    pen.strokeStyle = colour;
    pen.lineWidth = 2;
    pen.strokeRect(left, timeline.tracks.middleOf(line) - height / 2, right - left, height - 1);
    pen.lineWidth = 1;
  }

  // From a call to the work that it launched.
  drawArrow(pen, work) {
    const { timeline, events } = this;
    const [[x0, y0], [x1, y1]] = [events.callOf(work), work].map((event) => [
      clamp(timeline.toX(events.start[event]), -1e5, 1e5),
      timeline.tracks.middleOf(events.lineOf(event))]);
    pen.strokeStyle = pen.fillStyle = this.theme.text;
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.bezierCurveTo(x0, (y0 + y1) / 2, x1 - 30, y1, x1 - 5, y1);
    pen.stroke();
    pen.beginPath();
    for (const [dx, dy] of [[0, 0], [-7, -4], [-7, 4]]) pen.lineTo(x1 + dx, y1 + dy);
    pen.fill();
  }

  // The finding's evidence, the interval being measured, and what the page does not hold.
  drawStretches(pen, top, height) {
    const { theme, timeline } = this;
    const tint = (stretch, colour, alpha) => {
      const [left, right] = timeline.toStretch(stretch.from, stretch.to);
      box(pen, colour, left, top, right - left, height, alpha);
      for (const x of [left, right]) box(pen, colour, x - 0.75, top, 1.5, height);
    };
    for (const stretch of timeline.missing) tint(stretch, theme.muted, 0.3);
    if (timeline.evidence) tint(timeline.evidence, theme.bad, 0.09);
    if (timeline.measured) tint(timeline.measured, theme.accent, 0.12);
  }

  drawTracks(ticks) {
    const { theme, timeline } = this;
    const { gutter, width, height, plotWidth, scroller: { scrollTop: top } } = timeline;
    const pen = fitCanvas(timeline.canvas, width, height);
    const rows = timeline.tracks.between(top, top + height);
    pen.translate(0, -top);
    for (const tick of ticks) box(pen, theme.grid, Math.round(timeline.toX(tick)), top, 1, height);
    box(pen, theme.line, gutter - 1, top, 1, height);
    this.drawLines(pen, rows.filter((row) => row.line));
    for (const row of rows) {
      if (row.section) this.drawHeading(pen, row);
      if (row.series) this.drawSeries(pen, row);
      if (row.leads) this.drawTrackName(pen, row);
    }
    pen.save();
    pen.beginPath();
    pen.rect(gutter, top, plotWidth, height);
    pen.clip();
    this.drawStretches(pen, top, height);
    if (timeline.hovered >= 0) this.outline(pen, timeline.hovered, theme.accent);
    if (timeline.selected >= 0) this.outline(pen, timeline.selected, theme.text);
    for (const work of timeline.linked.slice(0, MOST_ARROWS)) this.drawArrow(pen, work);
    pen.restore();
  }

  // Far into a trace the ticks count from a round time, which stands in the gutter.
  drawRuler() {
    const { theme, timeline } = this;
    const { from, to, width, gutter, plotWidth } = timeline;
    const pen = fitCanvas(timeline.ruler, width, RULER_HEIGHT);
    const step = Math.max(1, roundStep(((to - from) * 90) / plotWidth));
    const round = 1000 ** Math.ceil(Math.log10(step * 20) / 3);
    const base = round > 1e9 ? 0 : Math.floor(from / round) * round;
    const ticks = multiples(step, from, to);
    pen.font = `11px ${theme.sans}`;
    for (const tick of ticks) {
      const x = Math.round(timeline.toX(tick));
      box(pen, theme.line, x, 6, 1, RULER_HEIGHT);
      pen.fillStyle = theme.muted;
      const label = preciseTime(tick - base, Math.min(round / 1000, to - base));
      if (x + 4 + pen.measureText(label).width < width) pen.fillText(label, x + 4, 12);
    }
    pen.fillStyle = theme.text;
    pen.textAlign = "right";
    if (base > 0) pen.fillText(`${preciseTime(base)} +`, gutter - 8, 12, gutter - 12);
    pen.textAlign = "left";
    if (timeline.measured) this.drawMeasure(pen, timeline.measured);
    return ticks;
  }

  drawMeasure(pen, { from, to }) {
    const { theme, timeline } = this;
    const [left, right] = timeline.toStretch(from, to);
    const label = preciseTime(to - from);
    const size = pen.measureText(label).width + 12;
    const x = clamp((left + right - size) / 2, timeline.gutter, timeline.width - size);
    box(pen, theme.accent, x, 3, size, RULER_HEIGHT - 5);
    pen.fillStyle = theme.card;
    pen.fillText(label, x + 6, 12);
  }

  // For each column of the whole trace, how busy its busiest stream is; with no GPU, its thread.
  measureDensity(width) {
    const { events, timeline: { endNs } } = this;
    const work = events.lines.filter((line) => line.band.kind === "work");
    const density = new Float32Array(width), step = endNs / width;
    for (const line of work.length ? work : events.bands.map((band) => band.lines[0])) {
      for (let x = 0, first = line.first; x < width; x++) {
        first = firstAtLeast(events.end, first, line.end, x * step);
        if (first === line.end) break;
        const past = firstAtLeast(events.start, first, line.end, (x + 1) * step);
        const share = events.covered(first, past, x * step, (x + 1) * step) / step;
        if (past > first) density[x] = Math.max(density[x], share, 0.05);
      }
    }
    return density;
  }

  drawOverview() {
    const { theme, timeline } = this;
    const { width, gutter, plotWidth, endNs } = timeline;
    const pen = fitCanvas(timeline.overview, width, OVERVIEW_HEIGHT);
    if (this.density?.length !== plotWidth) this.density = this.measureDensity(plotWidth);
    const tint = ({ from, to }, colour, alpha, top = 0, height = OVERVIEW_HEIGHT) => {
      const size = Math.max(2, ((to - from) / endNs) * plotWidth);
      const left = Math.min(gutter + (from / endNs) * plotWidth, width - size);
      box(pen, colour, left, top, size, height, alpha);
    };
    pen.beginPath();
    pen.moveTo(gutter, OVERVIEW_HEIGHT);
    this.density.forEach((share, x) => {
      for (const side of [x, x + 1])
        pen.lineTo(gutter + side, OVERVIEW_HEIGHT * (1 - 0.85 * share));
    });
    pen.lineTo(width, OVERVIEW_HEIGHT);
    pen.fillStyle = "#93a9c9";
    pen.fill();
    for (const stretch of timeline.missing) tint(stretch, theme.muted, 0.3);
    tint(timeline, theme.accent, 0.16);
    tint(timeline, theme.accent, 1, 0, 2);
    if (timeline.evidence) tint(timeline.evidence, theme.bad, 0.45);
    box(pen, theme.line, gutter - 1, 0, 1, OVERVIEW_HEIGHT);
    pen.font = `11px ${theme.sans}`;
    pen.fillStyle = theme.muted;
    const what = this.events.launch.length ? "GPU load" : "Host load";
    pen.fillText(`${what}, all ${say.time(endNs)}`, 12, OVERVIEW_HEIGHT / 2, gutter - 20);
  }

  draw() {
    this.drawOverview();
    this.drawTracks(this.drawRuler());
  }
}
