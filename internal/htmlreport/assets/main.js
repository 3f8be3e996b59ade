// Joins the parts of the page.

/** Follows the system's colour scheme until the button is pressed. */
function followTheme(onChange) {
  const root = document.documentElement, system = matchMedia("(prefers-color-scheme: dark)");
  const apply = (dark) => {
    root.dataset.theme = dark ? "dark" : "light";
    resolvedColors.clear();
    onChange();
  };
  system.onchange = () => apply(system.matches);
  byId("theme").onclick = () => apply(root.dataset.theme !== "dark");
  apply(system.matches);
}

function save(text) {
  const href = URL.createObjectURL(new Blob([text], {type: "application/json"}));
  el("a", {href, download: "gpuspan-report.json"}).click();
  URL.revokeObjectURL(href);
}

/** Fills the page, and returns its timeline. */
async function main() {
  let recolor = () => {};
  followTheme(() => recolor());
  const {report, reportText, gpus, labels, began} = await load();
  byId("save").onclick = () => save(reportText);
  const withoutWork = report.processes_without_work.flatMap((p) => losses(p).map((loss) => `pid ${p.pid}, of which no GPU work is known. ${loss} `));
  fill(byId("status"), !gpus.length && "No GPU activity was recorded. ", withoutWork);
  if (!gpus.length) return null;
  document.querySelector("main").hidden = false;

  let current;
  const timeline = new Timeline(labels), kernels = new KernelTable(gpus, timeline);
  const steps = new StepChart((step) => {
    timeline.frame(current.process, step.start, step.end, 0.05);
    byId("timeline").scrollIntoView({block: "nearest"});
  });
  attachControls(timeline);
  recolor = () => {
    timeline.painter.recolor();
    timeline.redraw();
    steps.draw();
  };

  const showTimeline = () => timeline.show(byId("together").checked ? [current, ...gpus.filter((gpu) => gpu !== current)] : [current]);
  const choose = (gpu) => {
    current = gpu;
    showHeader(gpu, began + gpu.process.offset / 1e6);
    showTiles(gpu.figures);
    showFindings(gpu.figures);
    showSplit(gpu.figures);
    showTimeline();
    showSteps(gpu);
    steps.show(gpu);
    kernels.show(gpu);
    showDetails(gpu.figures);
  };
  byId("together").onchange = showTimeline;
  byId("ranks").hidden = byId("together-label").hidden = gpus.length < 2;
  choose(gpus.find((gpu) => gpu.straggler || gpu.figures.stall_count > 0) ?? gpus[0]);
  if (gpus.length > 1) showRanks(gpus, report.stragglers, {rows: 8, onPick: choose, isCurrent: (gpu) => gpu === current});
  return timeline;
}

const opened = main().catch((error) => {
  fill(byId("status"), `This report cannot be shown. The file may be damaged, or the browser too old: ${error.message}`);
  throw error;
});
