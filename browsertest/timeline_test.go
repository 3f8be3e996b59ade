package browsertest

import (
	"fmt"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/timeline"
)

// onTrack scrolls to the timeline, and returns where a moment of a track is in the window.
func (t *tab) onTrack(name string, ns float64) point {
	t.Helper()
	return eval[point](t, fmt.Sprintf(`(timeline => {
		timeline.canvas.scrollIntoView({block: "nearest"});
		const box = timeline.canvas.getBoundingClientRect(), line = timeline.lines.find(line => line.name === %q);
		return {x: box.x + timeline.scale.x(%f), y: box.y + AXIS_HEIGHT + line.y + 2};
	})(await opened)`, name, ns))
}

// pixel returns the red, green, blue and opacity of the timeline at a point of the window.
func (t *tab) pixel(p point) [4]int {
	t.Helper()
	return eval[[4]int](t, fmt.Sprintf(`(canvas => {
		const box = canvas.getBoundingClientRect(), g = new OffscreenCanvas(1, 1).getContext("2d");
		g.drawImage(canvas, Math.round(box.x - %f), Math.round(box.y - %f));
		return [...g.getImageData(0, 0, 1, 1).data];
	})(byId("tracks"))`, p.X, p.Y))
}

// mustView checks the times in view, to within a few pixels.
func (t *tab) mustView(after string, from, to float64) {
	t.Helper()
	got := eval[[2]float64](t, "[(await opened).from, (await opened).to]")
	if slack := (to - from) / 100; math.Abs(got[0]-from) > slack || math.Abs(got[1]-to) > slack {
		t.Errorf("after %s the view is %.0f, want [%.0f %.0f]", after, got, from, to)
	}
}

// sample has one thing of each kind, in 100 ms.
func sample(t *testing.T) *tab {
	t.Helper()
	return open(t, record(t, process([]string{"sgemm", "forward"},
		activity.Record{Kind: activity.RangeBegin, Name: 2, Start: t0, End: t0, Lane: 1, Correlation: 1},
		activity.Record{Kind: activity.Call, Start: t0 + 2*ms, End: t0 + 4*ms, Lane: 1, Correlation: 9},
		activity.Record{Kind: activity.RangeEnd, Start: t0 + 8*ms, End: t0 + 8*ms, Lane: 1, Correlation: 1},
		activity.Record{Kind: activity.Kernel, Name: 1, Start: t0 + 10*ms + 1, End: t0 + 30*ms + 1, Lane: 7, Correlation: 9},
		activity.Record{Kind: activity.Copy, Start: t0 + 40*ms, End: t0 + 50*ms, Value: 1e8, Lane: 7, Flags: activity.Pageable},
		activity.Record{Kind: activity.Gap, Start: t0 + 60*ms, End: t0 + 70*ms, Detail: uint8(activity.OtherProfiler)},
		activity.Record{Kind: activity.Replay, Start: t0 + 80*ms, End: t0 + 100*ms, Lane: 7, Graph: 1},
	)))
}

func TestTooltipsDescribeEachKindOfSlice(t *testing.T) {
	page := sample(t)
	for _, c := range []struct {
		track string
		at    float64
		want  []string
	}{
		{"Stream 7", 20 * ms, []string{"sgemm", "20.0 ms", "10.000001 ms"}},
		{"Stream 7", 45 * ms, []string{"copy host to device", "100 MB · 10.0 GB/s", "pageable"}},
		{"Stream 7", 90 * ms, []string{"graph replay"}},
		{"Ranges, thread 1", 5 * ms, []string{"forward", "GPU work launched20.0 ms"}},
		{"Calls, thread 1", 3 * ms, []string{"launch", "2.00 ms"}},
		{"Unobserved", 65 * ms, []string{"other profiler"}},
		{"Split of time", 65 * ms, []string{"Unobserved", "100%"}},
		{"Split of time", 35 * ms, []string{"Idle", "100%"}},
	} {
		page.hover(page.onTrack(c.track, c.at))
		page.mustShow("#tooltip", c.want...)
	}
	page.hover(page.onTrack("Stream 7", 35*ms))
	if shown := page.text("#tooltip"); len(shown) > 0 {
		t.Errorf("empty time has the tooltip %q", shown)
	}
}

func TestUnobservedTimeDoesNotLookIdle(t *testing.T) {
	page := sample(t)
	opacity := func(at float64) int { return page.pixel(page.onTrack("Stream 7", at))[3] }
	if busy, idle, unobserved := opacity(23*ms), opacity(33*ms), opacity(63*ms); busy != 255 || idle != 0 || unobserved == 0 {
		t.Errorf("opacities: busy %d, idle %d, unobserved %d", busy, idle, unobserved)
	}
}

func TestAHangIsShown(t *testing.T) {
	const seconds = 1000 * ms
	page := checkFigures(t, record(t, process([]string{"sgemm", "spin"},
		activity.Record{Kind: activity.Kernel, Name: 1, Start: t0, End: t0 + ms},
		activity.Record{Kind: activity.Kernel, Name: 2, End: t0 + 40*seconds, Value: 30 * seconds, Flags: activity.Unfinished | activity.Overdue})))
	page.mustShow("#findings", "spin was stuck for 40.0 s and was not seen to finish")
	page.mustView("opening", 0, 40*seconds)
	page.hover(page.onTrack("Stalls", 20*seconds))
	page.mustShow("#tooltip", "stalled in spin")
}

func TestAPixelIsAsOpaqueAsItIsBusy(t *testing.T) {
	var records []activity.Record
	for i := range int64(40_000) {
		records = append(records, activity.Record{Kind: activity.Memset, Start: t0 + i*us, End: t0 + i*us + []int64{100, 900}[i/20_000]})
	}
	page := open(t, record(t, process(nil, records...)))
	faintest := eval[float64](page, "FAINTEST")
	for at, busy := range map[float64]float64{11 * ms: 0.1, 31 * ms: 0.9} {
		got, want := page.pixel(page.onTrack("Stream 0", at))[3], 255*(faintest+(1-faintest)*busy)
		if math.Abs(float64(got)-want) > 5 {
			t.Errorf("a stream busy %.1f of the time has the opacity %d, want %.0f", busy, got, want)
		}
	}
}

func TestTheMouseZoomsAndPans(t *testing.T) {
	page := sample(t)
	at := func(ns float64) point { return page.onTrack("Stream 7", ns) }
	page.drag(at(60*ms), at(20*ms), shift)
	page.mustView("marking", 20*ms, 60*ms)
	page.drag(at(50*ms), at(40*ms), 0)
	page.mustView("dragging", 30*ms, 70*ms)

	p := at(40 * ms)
	page.mouse(input.DispatchMouseEventParams{Type: "mouseWheel", X: p.X, Y: p.Y, DeltaX: 1, DeltaY: -50, Modifiers: control})
	page.run("null")
	factor := math.Exp(-0.5)
	page.mustView("the wheel", (40-10*factor)*ms, (40+30*factor)*ms)

	p = at(45 * ms)
	page.do(chromedp.MouseClickXY(p.X, p.Y, chromedp.ClickCount(2)))
	page.mustView("a double click", 38.5*ms, 51.5*ms)
	page.click("#zoom-fit", "")
	page.mustView("Fit", 0, 100*ms)

	p = at(20 * ms)
	page.do(chromedp.MouseClickXY(p.X, p.Y))
	page.mustShow("#selection", "sgemm", "Launched8.00 ms earlier")
}

func TestTheKeyboardZoomsPansAndSelects(t *testing.T) {
	page := sample(t)
	page.do(chromedp.Focus(chromedp.CSS("#tracks")), chromedp.KeyEvent("w"))
	page.mustView("W", 18.75*ms, 81.25*ms)
	page.do(chromedp.KeyEvent("ddd"))
	page.mustView("D up to the end", 37.5*ms, 100*ms)
	page.do(chromedp.KeyEvent("0" + kb.ArrowRight))
	page.mustShow("#selection", "copy")
	page.do(chromedp.KeyEvent(kb.ArrowLeft + "f"))
	page.mustView("F", 7*ms, 33*ms)
	page.do(chromedp.KeyEvent(kb.ArrowDown))
	page.mustShow("#selection", "forward")
}

func TestASlowStepLeadsToTheTimeline(t *testing.T) {
	page := open(t, record(t, job(1, 50)...))
	p := eval[point](page, `((box, steps) => {
		const place = (steps.findIndex(step => step.slow) + 0.5) / steps.length;
		return {x: box.x + STEP_GUTTER + (box.width - STEP_GUTTER) * place, y: box.y + 50};
	})(byId("step-chart").getBoundingClientRect(), (await opened).focus.steps)`)
	page.hover(p)
	page.mustShow("#tooltip", "48.0 ms, unusually slow")
	page.do(chromedp.MouseClickXY(p.X, p.Y))
	page.mustShow("#window", "52.8 ms of")
}

func TestThePageSaysWhatTheTimelineLeavesOut(t *testing.T) {
	crowd := slices.Repeat([]activity.Record{{Kind: activity.Memset, Start: t0, End: t0 + ms}}, timeline.MaxRows+5)
	open(t, record(t, process(nil, crowd...))).mustShow("#left-out", "32 of 37 slices", "5 slices overlap")

	page := open(t, record(t, job(1, 12_000)...))
	page.mustShow("#left-out", "2,000,000 of", "only the last")
	page.mustShow("#tiles", "1,200,000")
}

func TestLightAndDark(t *testing.T) {
	page := sample(t)
	idleRed := func() int { return page.pixel(page.onTrack("Split of time", 33*ms))[0] }
	light := idleRed()
	page.prefer("dark")
	page.run("null")
	dark := idleRed()
	page.click("#theme", "")
	if again := idleRed(); light < 128 || dark >= 128 || again != light {
		t.Errorf("the red of idle time is %d in light, %d in dark, and %d after the button", light, dark, again)
	}
}

// BenchmarkFrame draws the timeline while it zooms from the whole run to 10 µs, and waits for the pixels. The baseline
// has a hundredth of the records.
func BenchmarkFrame(b *testing.B) {
	for _, ranks := range []int{1, 8} {
		b.Run(fmt.Sprint("ranks=", ranks), func(b *testing.B) { benchmarkFrame(b, ranks) })
	}
}

func benchmarkFrame(b *testing.B, ranks int) {
	const records, frames = 1_000_000, 100
	steps := records / (2 * kernelsPerStep * ranks)
	small, large := open(b, record(b, job(ranks, steps/100)...)), open(b, record(b, job(ranks, steps)...))
	began := time.Now()
	large.do(chromedp.Reload())
	large.run("opened")
	opening := time.Since(began)

	zoom := func(page *tab) []float64 {
		page.bringToFront()
		page.run(`byId("together").checked || byId("together").click()`)
		return eval[[]float64](page, fmt.Sprintf(`await (async (timeline, times = []) => {
			const whole = timeline.last - timeline.first, pixel = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
			for (let i = 0; i < %[1]d; i++) {
				await new Promise(requestAnimationFrame);
				const span = whole * (1e4 / whole) ** (i / %[1]d), began = performance.now();
				Object.assign(timeline, {from: (whole - span) / 3, to: (whole - span) / 3 + span}).draw();
				for (const canvas of [timeline.canvas, timeline.overview]) pixel.drawImage(canvas, 0, 0);
				pixel.getImageData(0, 0, 1, 1);
				times.push(performance.now() - began);
			}
			return times;
		})(await opened)`, frames))
	}
	var baseline, times []float64
	for b.Loop() {
		baseline, times = append(baseline, zoom(small)...), append(times, zoom(large)...)
	}
	slices.Sort(baseline)
	slices.Sort(times)
	info, err := os.Stat(large.path)
	if err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[len(times)/2], "median-ms/frame")
	b.ReportMetric(times[len(times)*99/100], "p99-ms/frame")
	b.ReportMetric(times[len(times)/2]/baseline[len(baseline)/2], "x-baseline")
	b.ReportMetric(opening.Seconds(), "s-to-open")
	b.ReportMetric(float64(info.Size())/1e6, "page-MB")
}
