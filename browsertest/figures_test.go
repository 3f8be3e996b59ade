package browsertest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/dustin/go-humanize"
	"github.com/google/go-cmp/cmp"
	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/report"
	"github.com/gpuspan/gpuspan/internal/text"
)

func reportOf(t *testing.T, files ...string) (r report.Report) {
	t.Helper()
	if err := json.Unmarshal(gpuspan(t, append([]string{"report", "--json"}, files...)...), &r); err != nil {
		t.Fatal(err)
	}
	return r
}

// column returns the cells of one column of the kernel table, counting from one.
func (t *tab) column(n int) []string {
	t.Helper()
	return t.text(fmt.Sprintf("#kernel-table tbody tr:not(.detail) td:nth-child(%d)", n))
}

// checkFigures compares what the page shows of each GPU with the JSON report, as package text writes its figures.
func checkFigures(t *testing.T, files ...string) *tab {
	t.Helper()
	r, page := reportOf(t, files...), open(t, files...)
	for _, s := range r.Stragglers {
		page.mustShow("#ranks .notice", s.Text)
	}
	for i, d := range r.Devices {
		if len(r.Devices) > 1 {
			row := fmt.Sprintf("#ranks tbody tr:nth-child(%d)", i+1)
			page.click(row, "")
			page.mustShow(row, text.Duration(d.WallNs), text.Percent(d.IdleNs, d.WallNs))
		}
		page.mustShow("#tiles", text.Duration(d.WallNs), humanize.Comma(int64(d.KernelCount)), text.Duration(d.KernelNs))
		both := func(ns int64) string { return text.Duration(ns) + text.Percent(ns, d.WallNs) }
		for name, ns := range map[string]int64{
			"Compute": d.ComputeNs, "Graph replay": d.GraphNs, "Communication exposed": d.ExposedCommunicationNs,
			"Memory exposed": d.ExposedMemoryNs, "Idle": d.IdleNs, "Unobserved": d.UnobservedNs,
		} {
			if ns > 0 {
				page.mustShow("#split", name+both(ns))
			}
		}
		for _, ns := range d.Idle {
			if ns > 0 {
				page.mustShow("#idle", both(ns))
			}
		}
		for _, f := range d.Findings {
			page.mustShow("#findings", f.Text)
		}
		if d.Steps != nil && d.Steps.MedianNs != nil {
			page.mustShow("#tiles", "Median step"+text.Duration(*d.Steps.MedianNs))
		}
		checkKernels(page, &d)
	}
	return page
}

func checkKernels(page *tab, d *report.Device) {
	page.Helper()
	for len(page.text("#kernel-table .more")) > 0 {
		page.click("#kernel-table .more", "")
	}
	want := [][]string{{}, {}, {}}
	var timed uint64
	var timedNs int64
	for _, k := range d.Kernels {
		mark := map[bool]string{true: "~"}[k.Estimated]
		total := mark + text.Duration(k.TotalNs)
		if k.Durations != nil {
			timed, timedNs = timed+k.Durations.Count, timedNs+k.TotalNs-k.EstimatedNs
		} else if !k.Estimated {
			total = "–"
		}
		want[0], want[1], want[2] = append(want[0], k.Name), append(want[1], mark+humanize.Comma(int64(k.Count))), append(want[2], total)
	}
	if diff := cmp.Diff(want, [][]string{page.column(1), page.column(3), page.column(4)}); diff != "" {
		page.Error(diff)
	}

	drawn := eval[[2]int64](page, `((timeline, sum = [0, 0]) => {
		for (const {row} of timeline.lines.filter(line => line.row)) {
			row.label.forEach((index, i) => {
				const {kernel, note} = timeline.labels[index];
				if (kernel && !note?.includes("unfinished")) sum = [sum[0] + 1, sum[1] + row.end[i] - row.start[i]];
			});
		}
		return sum;
	})(await opened)`)
	if drawn != [2]int64{int64(timed), timedNs} {
		page.Errorf("the timeline has %d kernels of %d ns, and the report %d of %d ns", drawn[0], drawn[1], timed, timedNs)
	}
}

func TestFiguresOfRealRecordings(t *testing.T) {
	files, err := filepath.Glob("../testdata/*.gpuspan")
	if err != nil || len(files) == 0 {
		t.Fatalf("no recordings in testdata: %v", err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) { checkFigures(t, file) })
	}
}

func TestFiguresOfPyTorchTraces(t *testing.T) {
	const folder = "../../shared/traces/"
	if _, err := os.Stat(folder); err != nil {
		t.Skipf("the shared traces are absent: %v", err)
	}
	checkFigures(t, folder+"ddp-rank1.json.gz", folder+"ddp-rank0.json.gz", folder+"nccl.json.gz", folder+"mi250-train.json.gz")
}

func TestRanksSideBySide(t *testing.T) {
	file := record(t, job(4, 50)...)
	open(t, file).mustShow(`#ranks tr[aria-current="true"]`, "rank 3 straggler")

	page := checkFigures(t, file)
	page.click("#together-label", "")
	headings := eval[[]string](page, "(await opened).lines.filter(line => line.heading).map(line => line.heading)")
	if len(headings) != 4 || headings[0] != "rank 3 · node3 · H100" || headings[1] != "rank 0 · node0 · H100" {
		t.Errorf("the timeline shows %q", headings)
	}
}

func TestQuantitiesReadAsInTheTextReport(t *testing.T) {
	values := []int64{0, 1, 999, 1125, 1375, 9995, 12_250, 99_950, 784_500, 999_500, 119_500 * ms, 2e11, 8e12, 3e15}
	var want []string
	for _, v := range values {
		want = append(want, text.Duration(v), text.Bytes(uint64(v)), text.Percent(v, 1e6))
	}
	list, err := json.Marshal(values)
	if err != nil {
		t.Fatal(err)
	}
	got := eval[[]string](open(t, record(t, job(1, 1)...)), string(list)+".flatMap(v => [duration(v), bytes(v), percent(v, 1e6)])")
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestKernelsSortAndFilter(t *testing.T) {
	var records []activity.Record
	for i, run := range [][2]int64{{1, 900}, {2, 2000}, {2, 2000}, {3, 100}, {3, 100}, {3, 10_000}} {
		start := t0 + int64(i)*ms
		records = append(records, activity.Record{Kind: activity.Kernel, Name: uint32(run[0]), Start: start, End: start + run[1]})
	}
	const a, b, c = "a_softmax", "b_sgemm", "c_sgemm"
	page := open(t, record(t, process([]string{a, b, c}, records...)))
	expect := func(what string, want ...string) {
		t.Helper()
		if got := page.column(1); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", what, got, want)
		}
	}
	expect("at first", c, b, a)
	page.click("#kernel-table th button", "Median")
	expect("by median", b, a, c)
	page.click("#kernel-table th button", "Median")
	expect("by median, reversed", c, a, b)
	page.click("#kernel-table th button", "Kernel")
	expect("by name", a, b, c)
	page.click("#classes button", "gemm")
	expect("one class", b, c)
	page.do(chromedp.SendKeys(chromedp.CSS("#filter"), "C_S"))
	expect("filtered", c)
	if bars := page.text("#kernel-table rect"); len(bars) != 2 || !strings.HasPrefix(bars[0], "2 between") {
		t.Errorf("the distribution has the bars %q", bars)
	}

	page.click("#kernel-table td", c)
	page.click("tr.detail button", "longest")
	page.mustShow("#selection", c, "Duration10.0 µs", "Start5.000000 ms")
	page.mustShow("#window", "50.0 µs of")
}

func TestEstimatesAreMarked(t *testing.T) {
	var records []activity.Record
	for i := range int64(100) {
		r := activity.Record{Kind: activity.Replay, Start: t0 + i*ms, End: t0 + i*ms + 500*us, Graph: 1, Correlation: uint32(i + 1)}
		if i%10 == 0 {
			r.Kind, r.Name = activity.Kernel, 1
		}
		records = append(records, r)
	}
	page := checkFigures(t, record(t, process([]string{"sgemm"}, records...)))
	page.mustShow("#kernel-table tbody", "~100", "~50.0 ms")
	page.mustShow("#estimates", "estimate")
	page.mustShow("#graphs", "100")
}

func TestMarkupInNamesStaysText(t *testing.T) {
	const markup = `</script><!--<img src=x onerror=console.log(this)>&amp;`
	const name = markup + "\x1b[2J\u202e"
	b := process([]string{name},
		activity.Record{Kind: activity.RangeBegin, Name: 1, Start: t0, End: t0, Correlation: 1},
		activity.Record{Kind: activity.RangeEnd, Start: t0 + ms, End: t0 + ms, Correlation: 1},
		activity.Record{Kind: activity.Kernel, Name: 1, Start: t0, End: t0 + ms})
	b.Process.Command, b.Process.Host, b.Process.Job, b.Process.Tracer, b.Devices[0].Model = name, name, name, name, name
	other := b
	other.Process = &activity.Process{ID: name, Host: name}

	page := open(t, record(t, b, other))
	page.click("#kernel-table td", "")
	page.click("tr.detail button", "")
	page.hover(page.onTrack("Ranges, thread 0", 0.5*ms))
	for _, selector := range []string{"h1", "#subtitle", "#ranks", "#ranges", "tr.detail code", "#selection", "#tooltip"} {
		page.mustShow(selector, markup)
	}
	if n := eval[int](page, "document.images.length"); n > 0 {
		t.Errorf("names made %d images", n)
	}
	if strings.ContainsAny(eval[string](page, "document.title + document.body.innerText"), "\x1b\u202e") {
		t.Error("control characters are shown as they are")
	}
}

func TestThePolicyForbidsRequests(t *testing.T) {
	page := open(t, record(t, job(1, 1)...))
	if eval[bool](page, `await fetch("data:,x").then(() => true, () => false)`) {
		t.Error("the page may fetch")
	}
	page.run("null")
	if complaints := strings.Join(page.takeComplaints(), "\n"); !strings.Contains(complaints, "default-src 'none'") {
		t.Errorf("the refusal was not the policy's: %q", complaints)
	}
}

func TestAProcessWithoutGPUWork(t *testing.T) {
	lost := activity.Record{Kind: activity.Gap, Start: t0, End: t0 + ms, Value: 7, Detail: uint8(activity.RingFull)}
	open(t, record(t, process(nil, lost))).mustShow("#status", "No GPU activity", "Records lost (ring full): 7")
}
