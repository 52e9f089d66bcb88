// The timeline's pointer, wheel and keys.

const GESTURE_HELP = "Drag to pan · Ctrl+wheel, pinch or W/S to zoom · A/D to move · " +
  "Shift+drag to measure · click an event for its details and launch, a name to fold";

// Calls `move` while the pointer is down and away from where it started, then `done`.
function followDrag(down, move, done) {
  const target = down.currentTarget, listening = new AbortController();
  const options = { signal: listening.signal };
  let moved = false;
  target.setPointerCapture(down.pointerId);
  target.addEventListener("pointermove", (pointer) => {
    moved ||= Math.hypot(pointer.clientX - down.clientX, pointer.clientY - down.clientY) > 3;
    if (moved) move(pointer);
  }, options);
  target.addEventListener("pointerup", (pointer) => done(pointer, moved), options);
  target.addEventListener("lostpointercapture", () => listening.abort(), options);
}

function pointedAt(timeline, pointer) {
  const { offsetX: x } = pointer, y = pointer.offsetY + timeline.scroller.scrollTop;
  const [row] = timeline.tracks.between(y, y);
  const time = timeline.toTime(x), inPlot = x >= timeline.gutter;
  const slack = timeline.toTime(x + 3) - time;
  const event = inPlot && row?.line ? timeline.events.near(row.line, time, slack) : -1;
  const foldable = row?.section ?? (!inPlot && row?.track.lines?.length > 1 ? row.track : null);
  return { time, event, foldable, series: inPlot && row?.series };
}

function hover(timeline, pointer) {
  const { time, event, foldable, series } = pointer.buttons ? { event: -1 }
    : pointedAt(timeline, pointer);
  timeline.canvas.style.cursor = pointer.buttons ? "grabbing"
    : event >= 0 || foldable ? "pointer" : "grab";
  if (event >= 0) showTip(pointer, eventTip(timeline, event));
  else if (series) showTip(pointer, seriesTip(series, time));
  else hideTip();
  timeline.hover(event);
}

function pressTracks(timeline, down) {
  const { from, to, scroller } = timeline, { scrollTop } = scroller;
  const pressed = pointedAt(timeline, down);
  const pan = (pointer) => {
    const shift = ((down.clientX - pointer.clientX) * (to - from)) / timeline.plotWidth;
    scroller.scrollTop = scrollTop + down.clientY - pointer.clientY;
    timeline.show(from + shift, to + shift);
  };
  const measure = (pointer) => timeline.measure(pressed.time, timeline.toTime(pointer.offsetX));
  followDrag(down, down.shiftKey ? measure : pan, (_, moved) => {
    if (moved) return;
    if (pressed.foldable) timeline.fold(pressed.foldable);
    else timeline.select(pressed.event);
  });
}

// A drag chooses the interval to show, and a click moves the view there.
function pressOverview(timeline, down) {
  const timeOf = ({ offsetX }) =>
    clamp((offsetX - timeline.gutter) / timeline.plotWidth, 0, 1) * timeline.endNs;
  const anchor = timeOf(down), half = (timeline.to - timeline.from) / 2;
  followDrag(down,
    (pointer) =>
      timeline.show(Math.min(anchor, timeOf(pointer)), Math.max(anchor, timeOf(pointer))),
    (_, moved) => moved || timeline.show(anchor - half, anchor + half));
}

// A plain wheel is left to scroll. A touchpad's pinch comes as the wheel with Ctrl.
function turnWheel(timeline, wheel) {
  const pixels = wheel.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
  const across = wheel.shiftKey ? wheel.deltaX || wheel.deltaY : wheel.deltaX;
  if (wheel.ctrlKey || wheel.metaKey) {
    const factor = Math.exp(clamp(wheel.deltaY * pixels, -50, 50) / 100);
    timeline.zoom(factor, timeline.toTime(Math.max(wheel.offsetX, timeline.gutter)));
  } else if (wheel.shiftKey || Math.abs(across) > Math.abs(wheel.deltaY)) {
    timeline.pan((across * pixels) / timeline.plotWidth);
  } else {
    return;
  }
  wheel.preventDefault();
  hideTip();
}

// `pointerX` is where the pointer is over the tracks, or null. Zooming keeps that time in place.
function pressKey(timeline, key, pointerX) {
  const focused = document.activeElement === timeline.scroller;
  if (!focused && pointerX === null) return;
  if (key.ctrlKey || key.metaKey || key.altKey || key.target.matches("input")) return;
  const centre = pointerX === null ? undefined
    : timeline.toTime(Math.max(pointerX, timeline.gutter));
  const actions = [
    [["w", "+", "="], () => timeline.zoom(1 / 1.5, centre)],
    [["s", "-"], () => timeline.zoom(1.5, centre)],
    [["a", "arrowleft"], () => timeline.pan(-0.15)],
    [["d", "arrowright"], () => timeline.pan(0.15)],
    [["0"], () => timeline.showAll()],
    [["f"], () => timeline.selected >= 0 && timeline.zoomTo(timeline.selected)],
    [["/"], () => timeline.searchBox.focus()],
    [["escape"], () => timeline.select(-1)],
  ];
  const found = actions.find(([keys]) => keys.includes(key.key.toLowerCase()));
  if (!found) return;
  key.preventDefault();
  hideTip();
  found[1]();
}

function listenForGestures(timeline) {
  const { canvas, overview, ruler, scroller } = timeline;
  let pointerX = null;
  canvas.addEventListener("pointerdown",
    (down) => down.button === 0 && pressTracks(timeline, down));
  canvas.addEventListener("pointermove", (pointer) => {
    pointerX = pointer.offsetX;
    hover(timeline, pointer);
  });
  canvas.addEventListener("pointerleave", () => {
    pointerX = null;
    timeline.hover(-1);
    hideTip();
  });
  canvas.addEventListener("dblclick", (pointer) => {
    const { event } = pointedAt(timeline, pointer);
    if (event >= 0) timeline.zoomTo(event);
  });
  overview.addEventListener("pointerdown", (down) => pressOverview(timeline, down));
  for (const surface of [canvas, ruler])
    surface.addEventListener("wheel", (wheel) => turnWheel(timeline, wheel), { passive: false });
  document.addEventListener("keydown", (key) => pressKey(timeline, key, pointerX));
  scroller.addEventListener("scroll", () => timeline.redraw());
}
