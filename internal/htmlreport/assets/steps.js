// The chart of step durations.

const STEP_GUTTER = 64, STEP_AXIS = 18, WIDEST_STEP = 72;
/** Steps longer than this many medians are cut off, so that the others keep some height. */
const TALLEST_STEP = 5;

const stepTime = (step) => step.end - step.start;

class StepChart {
  canvas = byId("step-chart");
  bars = [];

  constructor(onPick) {
    new ResizeObserver(() => this.draw()).observe(this.canvas);
    onHover(this.canvas, (x) => this.at(x) && this.describe(this.at(x)));
    this.canvas.onclick = (event) => this.at(event.offsetX) && onPick(this.at(event.offsetX));
  }

  show(gpu) {
    this.gpu = gpu;
    this.draw();
  }

  at(x) {
    return this.bars[Math.floor((x - STEP_GUTTER) / this.pitch)];
  }

  describe(step) {
    const note = step.warm_up ? ", warm-up" : step.slow ? ", unusually slow" : "";
    return [el("strong", null, `Step ${count(step.number)}: ${duration(stepTime(step))}${note}`), facts(stateFacts(step.times))];
  }

  draw() {
    const steps = this.gpu?.steps ?? [];
    const {g, width, height} = surface(this.canvas);
    if (!steps.length || width <= STEP_GUTTER) return;
    const group = Math.ceil((2 * steps.length) / (width - STEP_GUTTER));
    this.bars = [];
    steps.forEach((step, i) => {
      const bar = Math.floor(i / group);
      if (!this.bars[bar] || stepTime(step) > stepTime(this.bars[bar])) this.bars[bar] = step;
    });
    this.pitch = Math.min((width - STEP_GUTTER) / this.bars.length, WIDEST_STEP);
    const merged = group * this.gpu.step_group;
    fill(byId("steps-hint"), merged > 1 && `Each bar is the slowest of ${count(merged)} steps. `,
      "Click a bar to see that step on the timeline. The dashed line is the median. Red dots mark unusually slow steps, grey dots warm-up, and a break a bar that is cut off.");

    const times = this.bars.map(stepTime).sort((a, b) => a - b);
    const tallest = Math.max(1, Math.min(times.at(-1), TALLEST_STEP * times[times.length >> 1]));
    const median = this.gpu.figures.steps.median_ns;
    const floor = height - STEP_AXIS, pixelsPerNs = (floor - 14) / tallest, tick = roundStep(tallest / 4);
    for (let ns = 0; ns <= tallest; ns += tick) {
      g.fillStyle = color("rule");
      g.fillRect(STEP_GUTTER, Math.round(floor - ns * pixelsPerNs), width, 1);
      g.fillStyle = color("muted");
      g.fillText(ns ? moment(ns, tick, tallest) : "0", 0, floor - ns * pixelsPerNs);
    }
    const labelEvery = roundStep(64 / this.pitch);
    this.bars.forEach((step, i) => {
      const x = Math.round(STEP_GUTTER + i * this.pitch);
      const barWidth = Math.round(STEP_GUTTER + (i + 1) * this.pitch) - x - (this.pitch >= 5 ? Math.ceil(this.pitch / 8) : 0);
      this.drawBar(g, step, x, barWidth, floor, pixelsPerNs * Math.min(1, tallest / stepTime(step)), stepTime(step) > tallest);
      g.fillStyle = color("muted");
      if (i % labelEvery === 0 && x < width - 40) g.fillText(count(merged > 1 ? i * merged + steps[0].number : step.number), x, height - 7);
    });
    g.fillStyle = color("text");
    for (let x = STEP_GUTTER; x < width; x += 7) g.fillRect(x, Math.round(floor - median * pixelsPerNs), 3, 1);
  }

  drawBar(g, step, x, width, floor, pixelsPerNs, cut) {
    let top = floor;
    step.times.forEach((ns, s) => {
      top -= ns * pixelsPerNs;
      g.fillStyle = color(STATES[s].key);
      g.fillRect(x, top, width, ns * pixelsPerNs);
    });
    if (cut) g.clearRect(x, top + 6, width, 3);
    if (!step.slow && !step.warm_up) return;
    g.fillStyle = color(step.slow ? "slow_step" : "muted");
    g.beginPath();
    g.arc(x + width / 2, top - 7, step.slow ? 3.5 : 2, 0, 2 * Math.PI);
    g.fill();
  }
}
