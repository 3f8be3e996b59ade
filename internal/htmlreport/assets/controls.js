// Moves the timeline with the mouse, touch and the keyboard.

const ZOOM_STEP = 1.6, PAN_STEP = 0.2, DRAG_THRESHOLD = 4;

/** Calls begin on a press. It returns the handlers move(x), end() and click(), of which any may be missing. */
function onDrag(target, begin) {
  target.addEventListener("pointerdown", (press) => {
    if (press.button !== 0) return;
    const handlers = begin(press), done = new AbortController(), options = {signal: done.signal};
    let moved = false;
    target.setPointerCapture(press.pointerId);
    target.addEventListener("pointermove", (event) => {
      moved ||= Math.abs(event.clientX - press.clientX) >= DRAG_THRESHOLD;
      if (moved) handlers.move(event.offsetX);
    }, options);
    target.addEventListener("pointerup", () => moved || handlers.click?.(), options);
    target.addEventListener("lostpointercapture", () => {
      done.abort();
      if (moved) handlers.end?.();
    }, options);
  });
}

/** Shows as a tooltip what describe returns for the point under the pointer. */
function onHover(target, describe) {
  target.addEventListener("pointermove", (event) => tooltip(event, !event.buttons && describe(event.offsetX, event.offsetY)));
  target.addEventListener("pointerleave", (event) => tooltip(event, null));
}

function attachControls(timeline) {
  const {canvas, overview} = timeline;
  const sliceAt = (event) => {
    const found = timeline.at(event.offsetX, event.offsetY);
    return found?.line.row ? found : null;
  };

  onHover(canvas, (x, y) => {
    const found = timeline.at(x, y);
    return found?.line.split ? timeline.describeSplit(found.line.process, found.line.split, timeline.scale, x) : found && timeline.describe(found);
  });
  onHover(overview, (x) => x >= timeline.gutter && timeline.describeSplit(timeline.focus.process, timeline.focus.split, timeline.overviewScale, x));

  onDrag(canvas, (press) => {
    const grabbed = timeline.scale.time(press.offsetX), click = () => timeline.select(sliceAt(press));
    if (!press.shiftKey && press.offsetY >= AXIS_HEIGHT) return {click, move: (x) => timeline.pan(grabbed - timeline.scale.time(x))};
    return {
      click,
      move(x) {
        timeline.marking = [grabbed, clamp(timeline.scale.time(x), timeline.from, timeline.to)];
        timeline.redraw();
      },
      end() {
        timeline.view(Math.min(...timeline.marking), Math.max(...timeline.marking));
        timeline.marking = null;
      },
    };
  });
  onDrag(overview, (press) => {
    const timeAt = (x) => clamp(timeline.overviewScale.time(x), timeline.first, timeline.last);
    const grabbed = timeAt(press.offsetX);
    return {
      click: () => timeline.pan(grabbed - (timeline.from + timeline.to) / 2),
      move: (x) => timeline.view(Math.min(grabbed, timeAt(x)), Math.max(grabbed, timeAt(x))),
    };
  });
  canvas.addEventListener("dblclick", (event) => {
    const slice = sliceAt(event);
    if (slice) timeline.frameSlice(slice, 0.15);
  });

  // A plain wheel scrolls the page. A pinch arrives as a wheel with the control key.
  canvas.addEventListener("wheel", (event) => {
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
    if (event.ctrlKey || event.metaKey) {
      timeline.zoom(Math.exp(clamp(event.deltaY * pixels, -50, 50) / 100), timeline.scale.time(Math.max(event.offsetX, timeline.gutter)));
    } else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      timeline.pan((event.deltaX || event.deltaY) * pixels * timeline.scale.nsPerPixel);
    } else {
      return;
    }
    event.preventDefault();
    tooltip(event, null);
  }, {passive: false});

  attachKeys(timeline);
  byId("zoom-in").onclick = () => timeline.zoom(1 / 2);
  byId("zoom-out").onclick = () => timeline.zoom(2);
  byId("zoom-fit").onclick = () => timeline.fit();
  byId("highlight").onclick = () => timeline.highlight(null);
}

/** The keys work while the timeline has the focus or the pointer. */
function attachKeys(timeline) {
  let pointerX = null;
  timeline.canvas.addEventListener("pointermove", (event) => (pointerX = Math.max(event.offsetX, timeline.gutter)));
  timeline.canvas.addEventListener("pointerleave", () => (pointerX = null));
  const zoom = (factor) => () => timeline.zoom(factor, pointerX === null ? undefined : timeline.scale.time(pointerX));
  const pan = (share) => () => timeline.pan(share * (timeline.to - timeline.from));
  const actions = {
    w: zoom(1 / ZOOM_STEP), "+": zoom(1 / ZOOM_STEP), "=": zoom(1 / ZOOM_STEP), s: zoom(ZOOM_STEP), "-": zoom(ZOOM_STEP),
    a: pan(-PAN_STEP), d: pan(PAN_STEP), 0: () => timeline.fit(),
    f: () => timeline.selected && timeline.frameSlice(timeline.selected, 0.15),
    escape() {
      timeline.select(null);
      timeline.highlight(null);
    },
  };
  const arrows = {arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1]};
  addEventListener("keydown", (event) => {
    const focused = document.activeElement === timeline.canvas, key = event.key.toLowerCase();
    if (event.ctrlKey || event.metaKey || event.altKey || event.target instanceof HTMLInputElement) return;
    if (focused && key in arrows) moveSelection(timeline, ...arrows[key]);
    else if ((focused || pointerX !== null) && key in actions) actions[key]();
    else return;
    event.preventDefault();
    tooltip(event, null);
  });
}

/** Selects a neighbour along the row or in the next row. With nothing selected, it starts in the middle of the view. */
function moveSelection(timeline, along, across) {
  const rows = timeline.lines.filter((line) => line.row), from = timeline.selected;
  if (!rows.length) return;
  const middleOf = ({line, index}) => line.process.offset + (line.row.start[index] + line.row.end[index]) / 2;
  const viewMiddle = (timeline.from + timeline.to) / 2;
  const line = from ? rows[clamp(rows.indexOf(from.line) + across, 0, rows.length - 1)] : rows.find((line) => line.track.kind === "stream") ?? rows[0];
  const index = line === from?.line
    ? clamp(from.index + along, 0, line.row.length - 1)
    : line.row.near((from ? middleOf(from) : viewMiddle) - line.process.offset, Infinity);
  timeline.select({line, index});
  timeline.scrollTo(line);
  const {offset} = line.process;
  if (offset + line.row.end[index] < timeline.from || offset + line.row.start[index] > timeline.to) timeline.pan(middleOf({line, index}) - viewMiddle);
}
