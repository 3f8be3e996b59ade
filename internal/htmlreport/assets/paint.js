// Draws slices, the split of time and the time axis. The cost follows the number of pixels, not of slices.

/** Maps the times from..to onto the pixels from left on. */
class Scale {
  constructor(from, to, left, width) {
    Object.assign(this, {from, to, left, width, nsPerPixel: (to - from) / width});
  }

  x(time) {
    return this.left + (time - this.from) / this.nsPerPixel;
  }

  time(x) {
    return this.from + (x - this.left) * this.nsPerPixel;
  }

  /** Returns this scale in the own time of a process. */
  within(process) {
    return new Scale(this.from - process.offset, this.to - process.offset, this.left, this.width);
  }
}

/** The opacity of a pixel that holds next to nothing, so that a lone short kernel stays visible. */
const FAINTEST = 0.3;
const NARROWEST_OUTLINED = 4, NARROWEST_NAMED = 34;

class RowPainter {
  strip = document.createElement("canvas");

  constructor(labels) {
    this.labels = labels;
  }

  /** Takes the current theme's colours, as the blue, green and red of an ImageData pixel. */
  recolor() {
    this.colors = Uint32Array.from(this.labels, ({category}) => {
      const rgb = parseInt(color(category).slice(1), 16);
      return ((rgb & 255) << 16) | (rgb & 0xff00) | (rgb >> 16);
    });
  }

  /** Each pixel is as opaque as it is busy, and mixes the colours of its slices. */
  paint(g, row, scale, y, height, faintest = FAINTEST) {
    let i = firstAtLeast(row.end, scale.from, 0, row.length);
    const stop = firstAtLeast(row.start, scale.to, i, row.length);
    if (i === stop) return;
    const width = Math.round(scale.width * devicePixelRatio), step = (scale.to - scale.from) / width;
    if (this.image?.width !== width) {
      Object.assign(this.strip, {width, height: 1});
      this.image = new ImageData(width, 1);
    }
    const pixels = new Uint32Array(this.image.data.buffer).fill(0);
    for (let x = 0; x < width && i < stop; x++) {
      const from = scale.from + x * step, to = from + step;
      if (row.start[i] >= to) continue;
      const last = firstAtLeast(row.start, to, i + 1, stop) - 1;
      const before = row.busy[i] + Math.max(0, from - row.start[i]);
      const busy = Math.max(0, row.busy[last + 1] - Math.max(0, row.end[last] - to) - before);
      pixels[x] = this.blend(row, i, last, before, busy) | (Math.round(255 * Math.min(1, faintest + ((1 - faintest) * busy) / step)) << 24);
      i = row.end[last] > to ? last : last + 1;
    }
    this.strip.getContext("2d").putImageData(this.image, 0, 0);
    g.imageSmoothingEnabled = false;
    g.drawImage(this.strip, scale.left, y, scale.width, height);
  }

  /** Averages the colours at eight even steps through some busy time, which the slices from first to last hold. */
  blend(row, first, last, before, busy) {
    if (first === last) return this.colors[row.label[first]];
    let redAndBlue = 0, green = 0;
    for (let n = 0.5; n < 8; n++) {
      first = firstAtLeast(row.busy, before + (busy * n) / 8, first + 1, last + 1) - 1;
      redAndBlue += this.colors[row.label[first]] & 0xff00ff;
      green += this.colors[row.label[first]] & 0xff00;
    }
    return ((redAndBlue >> 3) & 0xff00ff) | ((green >> 3) & 0xff00);
  }

  /** Separates and names the slices that are wide enough. It skips ahead by pixels where they are not. */
  annotate(g, row, scale, y, height) {
    const narrowest = NARROWEST_OUTLINED * scale.nsPerPixel, right = scale.left + scale.width;
    let i = firstAtLeast(row.end, scale.from, 0, row.length);
    while (i < row.length && row.start[i] < scale.to) {
      if (row.end[i] - row.start[i] < narrowest) {
        i = firstAtLeast(row.end, row.end[i] + narrowest, i + 1, row.length);
        continue;
      }
      const from = Math.max(scale.x(row.start[i]), scale.left), to = Math.min(scale.x(row.end[i]), right);
      g.fillStyle = color("panel");
      if (to < right) g.fillRect(Math.round(to) - 0.5, y, 0.75, height);
      if (to - from >= NARROWEST_NAMED) {
        g.fillStyle = color("ink");
        g.fillText(fitted(g, sliceName(this.labels[row.label[i]], row.value[i]), to - from - 8), from + 4, y + height / 2 + 0.5);
      }
      i++;
    }
  }
}

const sliceName = (label, value) => (label.unit === "number" ? `${label.name} ${value}` : label.name);

/** Returns the bins that the pixel at x stands for, as their times and the time in each state. */
function splitAt(split, scale, x) {
  const bin = (at) => Math.floor((scale.time(at) - split.start) / split.width);
  const first = Math.max(bin(x), 0), stop = Math.min(Math.max(bin(x + 1), bin(x) + 1), split.bins.length);
  const times = STATES.map(() => 0);
  for (let i = first; i < stop; i++) for (let s = 0; s < times.length; s++) times[s] += split.bins[i][s];
  return {start: split.start + first * split.width, end: split.start + stop * split.width, times};
}

/** Stacks each state's share of time. */
function paintSplit(g, split, scale, y, height) {
  const columns = [], right = scale.left + scale.width;
  for (let x = scale.left, next; x < right; x = next) {
    const {end, times} = splitAt(split, scale, x), whole = sumOf(times);
    next = whole && split.width >= 2 * scale.nsPerPixel ? clamp(Math.ceil(scale.x(end)), x + 1, right) : x + 1;
    if (whole) columns.push({x, width: next - x, times, whole, top: y + height});
  }
  STATES.forEach((state, s) => {
    g.fillStyle = color(state.key);
    for (const column of columns) {
      const tall = (height * column.times[s]) / column.whole;
      if (tall) g.fillRect(column.x, (column.top -= tall), column.width, tall);
    }
  });
}

/** Writes a moment with as many digits as tell it from one a step later. */
function moment(ns, step, reach = ns) {
  const [name, size] = TIME_UNITS.slice(0, 4).findLast(([, size]) => Math.max(Math.abs(reach), 1) >= size);
  return `${(ns / size).toFixed(clamp(Math.ceil(Math.log10(size / step) - 1e-9), 0, 9))} ${name}`;
}

/** Labels the axis at y, and rules lines from there down to bottom. */
function paintAxis(g, scale, y, bottom) {
  const step = roundStep(scale.nsPerPixel * 96);
  for (let n = Math.ceil(scale.from / step); n * step <= scale.to; n++) {
    const x = Math.round(scale.x(n * step));
    const text = n ? moment(n * step, step, scale.to) : "0";
    g.fillStyle = color("rule");
    g.fillRect(x, y - 6, 1, bottom - y + 6);
    g.fillStyle = color("muted");
    if (x + 4 + g.measureText(text).width < scale.left + scale.width) g.fillText(text, x + 4, y);
  }
}

/** Hatches the part of from..to that is in view. */
function paintHatch(g, scale, from, to, y, height, key) {
  const left = Math.max(scale.x(from), scale.left), right = Math.min(scale.x(to), scale.left + scale.width);
  if (right < left) return;
  g.save();
  g.beginPath();
  g.rect(left, y, Math.max(right - left, 1), height);
  g.clip();
  g.fillStyle = g.strokeStyle = color(key);
  g.globalAlpha = 0.12;
  g.fill();
  g.beginPath();
  for (let x = Math.floor((left - height) / 9) * 9; x < right; x += 9) {
    g.moveTo(x, y + height);
    g.lineTo(x + height, y);
  }
  g.globalAlpha = 0.4;
  g.stroke();
  g.restore();
}
