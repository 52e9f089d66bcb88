// The timeline's state, its controls, and what the rest of the page can ask of it.

const NARROWEST_NS = 10;

class Timeline {
  // `kernels` gives the short name and the family for each kernel's whole name.
  constructor(events, about, processes, kernels) {
    Object.assign(this, { events, about, kernels, hovered: -1, selected: -1, linked: [] });
    this.endNs = Math.max(about.end_ns, NARROWEST_NS);
    this.missing = [{ from: 0, to: about.from_ns }, { from: about.to_ns, to: about.end_ns }]
      .filter(({ from, to }) => to > from);
    this.tracks = new Tracks(events, processes);
    this.palette = colourEvents(events, kernels);
    this.painter = new Painter(this);
    this.element = this.build();
    this.showAll();
    listenForGestures(this);
    new ResizeObserver(() => this.redraw()).observe(this.scroller);
    document.addEventListener("theme", () => {
      this.painter.readTheme();
      this.redraw();
    });
  }

  build() {
    this.overview = el("canvas.overview");
    this.ruler = el("canvas.ruler");
    this.canvas = el("canvas.tracks", { role: "img", "aria-label": "Events over time" });
    this.sheet = el("div", { style: `height: ${this.tracks.height}px` }, this.canvas);
    this.scroller = el("div.scroller", { tabindex: 0 }, this.sheet);
    this.banner = el("div.evidence.bar", { hidden: "" });
    this.inspector = el("div.inspector", { hidden: "" });
    this.tally = el("span.tally.small.muted", { role: "status" });
    this.searchBox = el("input", {
      type: "search", placeholder: "Search names and source lines", "aria-label": "Search events",
      input: () => this.searchText(this.searchBox.value),
      keydown: (key) => key.key === "Enter" && this.step(!key.shiftKey),
    });
    const controls = [
      this.tally, this.searchBox,
      button("‹", () => this.step(false), { title: "Previous match (Shift+Enter)" }),
      button("›", () => this.step(true), { title: "Next match (Enter)" }),
      button("−", () => this.zoom(2), { title: "Zoom out (S)" }),
      button("+", () => this.zoom(0.5), { title: "Zoom in (W)" }),
      button("All", () => this.showAll(), { title: "Show everything (0)" }),
    ];
    const { work, calls } = this.palette.keys;
    const keys = [["GPU work", work], ["API calls", calls]].filter(([, key]) => key.size > 0);
    return card("timeline", "Timeline", controls, this.banner,
      el("div.viewer", {}, this.overview, this.ruler, this.scroller), this.inspector,
      facts(keys.map(([label, key]) => [label, legend([...key])])),
      el("p.small.muted", {}, GESTURE_HELP));
  }

  shortName(event) {
    const name = this.events.texts[this.events.name[event]];
    return (event >= this.events.firstWork && this.kernels.get(name)?.short) || name || "(no name)";
  }

  toX(time) {
    return this.gutter + ((time - this.from) / (this.to - this.from)) * this.plotWidth;
  }

  toTime(x) {
    return this.from + ((x - this.gutter) / this.plotWidth) * (this.to - this.from);
  }

  // At least a pixel wide, and not far off the canvas, which draws huge shapes badly.
  toStretch(from, to) {
    const [left, right] = [from, to].map((time) => clamp(this.toX(time), -10, this.width + 10));
    return [left, Math.max(right, left + 1)];
  }

  draw() {
    this.sheet.style.height = `${this.tracks.height}px`;
    this.width = Math.max(this.scroller.clientWidth, 200);
    this.height = this.scroller.clientHeight;
    this.gutter = Math.min(210, Math.round(this.width / 3));
    this.plotWidth = this.width - this.gutter;
    this.painter.draw();
  }

  // However many changes there are, a frame is drawn once.
  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.draw();
    });
  }

  show(from, to) {
    const span = clamp(to - from, NARROWEST_NS, this.endNs);
    this.from = clamp((from + to - span) / 2, 0, this.endNs - span);
    this.to = this.from + span;
    this.redraw();
  }

  showAll() {
    this.show(this.about.from_ns, this.about.to_ns);
  }

  showAround(from, to, margin) {
    const room = Math.max((to - from) * margin, NARROWEST_NS);
    this.show(from - room, to + room);
  }

  zoom(factor, centre = (this.from + this.to) / 2) {
    factor = Math.max(factor, NARROWEST_NS / (this.to - this.from));
    this.show(centre - (centre - this.from) * factor, centre + (this.to - centre) * factor);
  }

  pan(share) {
    const shift = (this.to - this.from) * share;
    this.show(this.from + shift, this.to + shift);
  }

  zoomTo(event) {
    this.showAround(this.events.start[event], this.events.end[event], 0.25);
  }

  measure(one, other) {
    const [from, to] = [Math.min(one, other), Math.max(one, other)].map(Math.round);
    this.measured = { from, to };
    this.redraw();
  }

  fold(what) {
    what.folded = !what.folded;
    this.tracks.stack();
    this.redraw();
  }

  hover(event) {
    if (event !== this.hovered) this.redraw();
    this.hovered = event;
  }

  select(event) {
    const { events } = this;
    this.selected = event;
    this.measured = null;
    this.linked = event < 0 ? [] : events.callOf(event) >= 0 ? [event] : events.workOf(event);
    this.inspector.hidden = event < 0;
    fill(this.inspector, event >= 0 && eventPanel(this, event));
    this.redraw();
  }

  // Selects an event and brings it into view, zooming only if it would be too thin to see.
  reveal(event) {
    const { events, scroller } = this;
    const [from, to] = [events.start[event], events.end[event]];
    const span = to > from ? Math.min(this.to - this.from, (to - from) * 60) : this.to - this.from;
    const middle = to - from < span ? (from + to) / 2 : from + span / 4;
    if (span < this.to - this.from || from < this.from || to > this.to)
      this.show(middle - span / 2, middle + span / 2);
    const line = events.lineOf(event);
    this.tracks.unfold(line);
    this.select(event);
    this.draw();
    const y = this.tracks.middleOf(line) - scroller.scrollTop;
    if (y < 20 || y > this.height - 20) scroller.scrollTop += y - this.height / 2;
  }

  search(test) {
    this.matches = test && new Matches(this.events, test);
    const { count, totalNs } = this.matches ?? {};
    fill(this.tally, test && say.many(count, "match", "matches"),
      count > 0 && `, ${say.time(totalNs)} in all`);
    this.redraw();
  }

  searchText(text) {
    const wanted = text.toLowerCase();
    this.search(wanted ? (own) => own.toLowerCase().includes(wanted) : null);
  }

  searchName(name) {
    this.searchBox.value = name;
    this.search((own) => own === name);
  }

  // From the selected event, or else from the left of the view.
  step(forwards) {
    const time = this.selected >= 0 ? this.events.start[this.selected] : Math.floor(this.from);
    const event = this.matches ? this.matches.step(time, this.selected, forwards) : -1;
    if (event >= 0) this.reveal(event);
  }

  // Converts an explanation's interval to the page's clock; null if it is outside the page.
  stretchOf({ process, start_ns: start, end_ns: end }) {
    if (!Number.isFinite(start) || !Number.isFinite(end)) return null;
    const moved = this.about.moved_ns[process] ?? 0;
    const [from, to] = [start - moved, end - moved];
    return from <= this.about.to_ns && to >= this.about.from_ns ? { from, to } : null;
  }

  // Marks a finding's interval, on its own GPU and host. `onClose` is called when the mark goes.
  showEvidence(finding, onClose) {
    this.closeEvidence();
    const { from, to } = (this.evidence = this.stretchOf(finding));
    this.onClose = onClose;
    fill(this.banner, el("b", {}, finding.rule), el("code", {}, clip(finding.where ?? "", 140)),
      el("span.muted", {}, `${say.time(to - from)}, from ${say.time(from)}`),
      button("×", () => this.closeEvidence(), { "aria-label": "Clear the evidence" }));
    this.banner.hidden = false;
    const own = this.tracks.sections.filter((section) => section.process === finding.process);
    for (const section of own) section.folded = false;
    this.tracks.stack();
    this.showAround(from, to, 0.4);
    this.draw();
    const first = own.find((section) => section.device === finding.device) ?? own[0];
    this.scroller.scrollTop = first?.top ?? 0;
    this.element.scrollIntoView({ block: "nearest" });
    this.scroller.focus({ preventScroll: true });
  }

  closeEvidence() {
    this.onClose?.();
    this.evidence = this.onClose = null;
    this.banner.hidden = true;
    this.redraw();
  }
}
