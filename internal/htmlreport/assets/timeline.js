// The zoomable timeline: what it shows, and how it is drawn. controls.js moves it.

const AXIS_HEIGHT = 24, ROW_HEIGHT = 19, TRACK_GAP = 5, HEADING_HEIGHT = 24, SPLIT_HEIGHT = 44;
const TALLEST_TIMELINE = 620, NARROWEST_VIEW = 100;

class Timeline {
  canvas = byId("tracks");
  overview = byId("overview");
  scroller = byId("scroller");
  /** The slice that was clicked, and those that share its correlation. Each is {line, index}. */
  selected = null;
  related = [];
  /** The times that a drag is marking, or null. */
  marking = null;

  constructor(labels) {
    this.labels = labels;
    this.painter = new RowPainter(labels);
    this.painter.recolor();
    new ResizeObserver(() => this.redraw()).observe(this.scroller);
    this.scroller.addEventListener("scroll", () => this.redraw());
  }

  /** Shows the tracks of some GPUs, under the overview of the first. Each line is a heading, a split of time or a row. */
  show(gpus) {
    this.focus = gpus[0];
    this.lines = [];
    let y = 2;
    const add = (height, line) => {
      this.lines.push({y, height, ...line});
      y += height;
    };
    const seen = new Set();
    for (const gpu of gpus) {
      const {process} = gpu;
      if (gpus.length > 1) add(HEADING_HEIGHT, {process, heading: gpuTitle(gpu)});
      add(SPLIT_HEIGHT + TRACK_GAP, {process, name: "Split of time", split: gpu.split});
      for (const track of gpu.tracks) {
        // Side by side, only what ran on the GPUs is shown, so that they fit.
        if (seen.has(track) || (gpus.length > 1 && (track.kind === "calls" || track.kind === "ranges"))) continue;
        seen.add(track);
        track.rows.forEach((row, i) => add(ROW_HEIGHT, {process, track, row, name: i ? "" : track.name}));
        y += TRACK_GAP;
      }
    }
    byId("extent").style.height = y + AXIS_HEIGHT + "px";
    this.canvas.style.height = this.scroller.style.height = Math.min(y + AXIS_HEIGHT, TALLEST_TIMELINE) + "px";

    const whole = this.from === this.first && this.to === this.last;
    this.first = -maxOf(gpus, (gpu) => -gpu.process.offset);
    this.last = Math.max(maxOf(gpus, (gpu) => gpu.process.offset + gpu.process.end), this.first + NARROWEST_VIEW);
    this.explainOmissions(new Set(gpus.map((gpu) => gpu.process)));
    this.select(null);
    this.highlight(this.highlighted);
    if (whole || this.to < this.first || this.from > this.last) this.view(this.first + (this.focus.process.from ?? 0), this.last);
    else this.view(this.from, this.to);
  }

  explainOmissions(processes) {
    const total = (field) => sumOf([...processes], (process) => process[field]);
    const {from, end} = this.focus.process, crowded = total("crowded");
    byId("left-out").hidden = total("shown") === total("slices");
    fill(byId("left-out"),
      `The tracks hold ${count(total("shown"))} of ${count(total("slices"))} slices. `,
      from !== undefined && `To keep the page small, they cover only the last ${duration(Math.max(0, end - from))} of ${duration(end)}. `,
      crowded > 0 && `${count(crowded)} slices overlap more others than a track has rows. `,
      "All figures cover the whole run. For every slice, use ", el("code", null, "--perfetto"), ".");
  }

  get gutter() {
    return this.canvas.clientWidth < 640 ? 84 : 148;
  }

  get scale() {
    return new Scale(this.from, this.to, this.gutter, Math.max(this.canvas.clientWidth - this.gutter, 1));
  }

  get overviewScale() {
    return new Scale(this.first, this.last, this.gutter, this.scale.width);
  }

  view(from, to) {
    const span = clamp(to - from, NARROWEST_VIEW, this.last - this.first);
    this.from = clamp((from + to - span) / 2, this.first, this.last - span);
    this.to = Math.min(this.from + span, this.last);
    this.redraw();
  }

  fit() {
    this.view(this.first, this.last);
  }

  /** Widens the view by a factor, keeping one moment where it is. */
  zoom(factor, around = (this.from + this.to) / 2) {
    factor = Math.max(factor, NARROWEST_VIEW / (this.to - this.from));
    this.view(around + (this.from - around) * factor, around + (this.to - around) * factor);
  }

  pan(ns) {
    this.view(this.from + ns, this.to + ns);
  }

  /** Shows a stretch of a process's own time, with a margin of that many times its length on either side. */
  frame(process, start, end, margin) {
    const room = (end - start) * margin;
    this.view(process.offset + start - room, process.offset + end + room);
  }

  /** Marks the labels of the kernel with this name. */
  labelsOf(name) {
    return Uint8Array.from(this.labels, (label) => label.kernel === name);
  }

  /** Fades everything but the runs of the kernel with this name. With no name, fades nothing. */
  highlight(name) {
    this.highlighted = name;
    const wanted = name && this.labelsOf(name);
    for (const line of this.lines) line.runs = name && line.track?.kind === "stream" ? line.row.only(wanted) : null;
    byId("highlight").hidden = !name;
    fill(byId("highlight-name"), name && printable(name));
    this.redraw();
  }

  /** Selects the longest run of a kernel that the timeline holds, and returns whether there is one. */
  selectLongest(name) {
    const wanted = this.labelsOf(name);
    let longest = null, most = -1;
    for (const line of this.lines.filter((line) => line.track?.device === this.focus.device && line.process === this.focus.process)) {
      const {row} = line;
      for (let index = 0; index < row.length; index++) {
        const ns = row.end[index] - row.start[index];
        if (ns > most && wanted[row.label[index]]) [longest, most] = [{line, index}, ns];
      }
    }
    this.select(longest);
    if (longest) this.frameSlice(longest, 2);
    return longest !== null;
  }

  frameSlice({line, index}, margin) {
    this.frame(line.process, line.row.start[index], line.row.end[index], margin);
    this.scrollTo(line);
  }

  scrollTo(line) {
    this.scroller.scrollTop = clamp(this.scroller.scrollTop, line.y + line.height + AXIS_HEIGHT - this.canvas.clientHeight, line.y);
  }

  select(slice) {
    this.selected = slice;
    this.related = [];
    const correlation = slice?.line.row.correlation[slice.index];
    if (correlation) {
      const other = slice.line.track.kind === "calls" ? "stream" : "calls";
      for (const line of this.lines.filter((line) => line.process === slice.line.process && line.track?.kind === other)) {
        const index = line.row.correlation.indexOf(correlation);
        if (index >= 0) this.related.push({line, index});
      }
    }
    const symbol = slice && this.labels[slice.line.row.label[slice.index]].symbol;
    fill(byId("selection"), slice && [this.describe(slice, this.related[0]), symbol && el("code", null, symbol)]);
    this.redraw();
  }

  /** Returns the line at a point of the canvas, with the index of the slice there if it is a row. */
  at(x, y) {
    const inside = y - AXIS_HEIGHT + this.scroller.scrollTop;
    const line = x >= this.gutter && y >= AXIS_HEIGHT && this.lines.find((line) => inside >= line.y && inside < line.y + line.height);
    if (!line?.row) return line?.split ? {line} : null;
    const scale = this.scale.within(line.process);
    const index = line.row.near(scale.time(x), 3 * scale.nsPerPixel);
    return index < 0 ? null : {line, index};
  }

  describe({line, index}, other) {
    const {row, process, track} = line;
    const label = this.labels[row.label[index]], value = row.value[index], ns = row.end[index] - row.start[index];
    const delay = other && other.line.row.start[other.index] - row.start[index];
    return [
      el("strong", null, swatch(label.category), sliceName(label, value)),
      facts([
        ["Duration", duration(ns)],
        ["Start", moment(process.offset + row.start[index], 1)],
        ["Track", track.name],
        label.symbol !== undefined && ["Class", words(label.category)],
        label.unit === "bytes" && ["Size", `${bytes(value)} · ${bandwidth(value, ns)}`],
        label.unit === "gpu_ns" && ["GPU work launched", duration(value)],
        label.unit === "lost_records" && value > 0 && ["Records lost", count(value)],
        other && (track.kind === "calls" ? ["Its work began", duration(delay) + " later"] : ["Launched", duration(-delay) + " earlier"]),
        label.note && ["Note", label.note],
      ]),
    ];
  }

  describeSplit(process, split, scale, x) {
    const {start, end, times} = splitAt(split, scale.within(process), x);
    if (!sumOf(times)) return null;
    return [el("strong", null, `${duration(end - start)} from ${moment(process.offset + start, split.width / 10)}`), facts(stateFacts(times))];
  }

  redraw() {
    this.frameRequest ??= requestAnimationFrame(() => {
      this.frameRequest = null;
      if (this.lines) this.draw();
    });
  }

  draw() {
    this.drawOverview();
    const {g, width, height} = surface(this.canvas), {scale} = this;
    const top = AXIS_HEIGHT - this.scroller.scrollTop;
    paintAxis(g, scale, AXIS_HEIGHT / 2, height);
    g.save();
    g.beginPath();
    g.rect(0, AXIS_HEIGHT, width, height);
    g.clip();
    const visible = this.lines.filter((line) => top + line.y + line.height > AXIS_HEIGHT && top + line.y < height);
    for (const line of visible) this.drawLine(g, line, scale.within(line.process), top + line.y);
    for (const [process, lines] of Map.groupBy(visible.filter((line) => line.row), (line) => line.process)) {
      this.drawUnknown(g, process, scale.within(process), top + lines[0].y, lines.at(-1).y + ROW_HEIGHT - lines[0].y);
    }
    g.beginPath();
    g.rect(scale.left, 0, scale.width, height);
    g.clip();
    if (this.selected) this.drawSelection(g, top);
    g.restore();
    if (this.marking) {
      const [from, to] = this.marking.map((time) => scale.x(time));
      g.fillStyle = color("accent") + "33";
      g.fillRect(from, 0, to - from, height);
    }
    const span = this.marking ? Math.abs(this.marking[1] - this.marking[0]) : this.to - this.from;
    fill(byId("window"), `${duration(span)} of ${duration(this.last - this.first)}`);
  }

  drawLine(g, line, scale, y) {
    if (line.heading) {
      g.fillStyle = color("well");
      g.fillRect(0, y, scale.left + scale.width, HEADING_HEIGHT - 4);
      g.fillStyle = color("text");
      g.font = "600 " + CANVAS_FONT;
      g.fillText(fitted(g, line.heading, scale.width), 6, y + HEADING_HEIGHT / 2 - 2);
      g.font = CANVAS_FONT;
      return;
    }
    g.fillStyle = color("muted");
    g.fillText(fitted(g, line.name, scale.left - 6), 0, y + ROW_HEIGHT / 2);
    if (line.split) {
      g.fillText(fitted(g, `in bins of ${duration(Math.max(line.split.width, scale.nsPerPixel))}`, scale.left - 6), 0, y + 24);
      paintSplit(g, line.split, scale, y, SPLIT_HEIGHT);
      return;
    }
    g.globalAlpha = line.runs ? 0.25 : 1;
    this.painter.paint(g, line.row, scale, y, ROW_HEIGHT - 1);
    this.painter.annotate(g, line.row, scale, y, ROW_HEIGHT - 1);
    g.globalAlpha = 1;
    if (!line.runs) return;
    this.painter.paint(g, line.runs, scale, y, ROW_HEIGHT - 1, 0.8);
    this.painter.annotate(g, line.runs, scale, y, ROW_HEIGHT - 1);
  }

  /** Hatches the times at which an empty track says nothing: gaps in the records, and what the page leaves out. */
  drawUnknown(g, process, scale, y, height) {
    for (const row of process.tracks.find((track) => track.kind === "gaps")?.rows ?? []) {
      let i = firstAtLeast(row.end, scale.from, 0, row.length);
      while (i < row.length && row.start[i] < scale.to) {
        if (row.end[i] - row.start[i] >= 2 * scale.nsPerPixel) paintHatch(g, scale, row.start[i], row.end[i], y, height, "unobserved");
        i = firstAtLeast(row.end, row.end[i] + 2 * scale.nsPerPixel, i + 1, row.length);
      }
    }
    if (process.from === undefined || process.from <= scale.from) return;
    paintHatch(g, scale, scale.from, process.from, y, height, "muted");
    const room = Math.min(scale.x(process.from) - scale.left, scale.width) - 16;
    const text = fitted(g, "Left out of this page", room);
    if (!text) return;
    g.fillStyle = color("panel");
    g.fillRect(scale.left + 4, y + 2, g.measureText(text).width + 8, 16);
    g.fillStyle = color("text");
    g.fillText(text, scale.left + 8, y + 10);
  }

  drawSelection(g, top) {
    const scale = this.scale.within(this.selected.line.process);
    const place = ({line, index}) => {
      const [from, to] = [line.row.start[index], line.row.end[index]].map((time) => clamp(scale.x(time), -1e5, 1e5));
      return {x: from, width: Math.max(to - from, 1), y: top + line.y};
    };
    const chosen = place(this.selected);
    g.strokeStyle = color("text");
    g.lineWidth = 1.5;
    g.beginPath();
    for (const box of [chosen, ...this.related.map(place)]) {
      g.rect(box.x, box.y, box.width, ROW_HEIGHT - 1);
      g.moveTo(chosen.x, chosen.y + ROW_HEIGHT / 2);
      g.lineTo(box.x, box.y + ROW_HEIGHT / 2);
    }
    g.stroke();
  }

  drawOverview() {
    const {g, height} = surface(this.overview), scale = this.overviewScale;
    g.fillStyle = color("muted");
    g.fillText("Whole run", 0, height / 2);
    paintSplit(g, this.focus.split, scale.within(this.focus.process), 0, height);
    const from = scale.x(this.from), to = Math.max(scale.x(this.to), from + 2);
    g.fillStyle = color("panel") + "99";
    g.fillRect(scale.left, 0, from - scale.left, height);
    g.fillRect(to, 0, scale.width, height);
    g.strokeStyle = color("text");
    g.strokeRect(from + 0.5, 0.5, to - from - 1, height - 1);
  }
}
