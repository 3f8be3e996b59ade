// Reads what encode.go wrote into the page.

/** Returns a response that holds the bytes of an embedded block. */
function unpack(id) {
  const block = byId(id);
  const text = atob(block.textContent);
  block.remove();
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip")));
}

/** Reads varints. They multiply, since shifts would cut them to 32 bits. */
class Columns {
  at = 0;

  constructor(buffer) {
    this.bytes = new Uint8Array(buffer);
  }

  next(into) {
    for (let i = 0; i < into.length; i++) {
      let value = 0, scale = 1, byte;
      do {
        byte = this.bytes[this.at++];
        value += (byte & 127) * scale;
        scale *= 128;
      } while (byte & 128);
      into[i] = value;
    }
    return into;
  }
}

/** Slices that follow one another without overlap, so that starts and ends are both sorted. Times are the process's own. */
class Row {
  constructor(length) {
    this.length = length;
    this.start = new Float64Array(length);
    this.end = new Float64Array(length);
    this.label = new Uint32Array(length);
    this.value = new Float64Array(length);
    this.correlation = new Uint32Array(length);
    // busy[i] is the summed duration of the slices before i.
    this.busy = new Float64Array(length + 1);
  }

  static read(columns, length) {
    const row = new Row(length);
    for (const column of [row.start, row.end, row.label, row.value, row.correlation]) columns.next(column);
    for (let i = 0; i < length; i++) {
      row.busy[i + 1] = row.busy[i] + row.end[i];
      row.start[i] += i ? row.end[i - 1] : 0;
      row.end[i] += row.start[i];
      row.correlation[i] += i ? row.correlation[i - 1] : 0;
    }
    return row;
  }

  /** Returns a row, for drawing only, of the slices whose labels are wanted. */
  only(wanted) {
    const row = new Row(this.label.reduce((n, label) => n + wanted[label], 0));
    for (let i = 0, n = 0; i < this.length; i++) {
      if (!wanted[this.label[i]]) continue;
      row.start[n] = this.start[i];
      row.end[n] = this.end[i];
      row.label[n] = this.label[i];
      row.busy[n + 1] = row.busy[n] + this.end[i] - this.start[i];
      n++;
    }
    return row;
  }

  /** Returns the slice nearest to a moment, or -1 when none is within reach. */
  near(time, reach) {
    const next = firstAtLeast(this.end, time, 0, this.length);
    const ahead = next < this.length ? this.start[next] - time : Infinity;
    const behind = next > 0 ? time - this.end[next - 1] : Infinity;
    return Math.min(ahead, behind) > reach ? -1 : ahead <= behind ? next : next - 1;
  }
}

/** Returns the first index from low up to high whose entry is at least value, or high. */
function firstAtLeast(sorted, value, low, high) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * Returns the report, the labels of slices, and one entry for each process and GPU. An entry joins the report's figures
 * to what is drawn. Adding its process's offset to a time of the process gives the time on the page.
 */
async function load() {
  const [reportText, drawn, slices] = await Promise.all([unpack("report").text(), unpack("drawn").json(), unpack("slices").arrayBuffer()]);
  const report = JSON.parse(reportText), columns = new Columns(slices);
  for (const process of drawn.processes) {
    for (const track of process.tracks) track.rows = track.rows.map((length) => Row.read(columns, length));
  }
  const processes = new Map(drawn.processes.map((process) => [process.id, {...process, gpus: process.gpus.values(), gpuCount: process.gpus.length}]));
  const binBound = (bin) => 1e9 * 2 ** (bin / drawn.bins_per_octave);
  const gpus = report.devices.map((figures, place) => {
    const process = processes.get(figures.process_id), gpu = process.gpus.next().value;
    return {
      ...gpu, figures, process, place,
      tracks: process.tracks.filter((track) => track.device === undefined || track.device === gpu.device),
      straggler: report.stragglers.some((s) => s.pid === figures.pid && (s.host ?? "") === figures.host && s.device === figures.device),
      kernels: figures.kernels.map((kernel, i) => {
        const {offset, counts = []} = gpu.histograms[i];
        return {...kernel, bins: () => counts.map((runs, j) => ({runs, from: binBound(offset + j), to: binBound(offset + j + 1)}))};
      }),
    };
  });
  return {report, reportText, gpus, labels: drawn.labels, began: drawn.began};
}
