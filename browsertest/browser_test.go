package browsertest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
)

// The binary and the browser that all tests share.
var (
	binary  string
	browser context.Context
)

func TestMain(m *testing.M) {
	if err := runWithBrowser(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithBrowser(m *testing.M) error {
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		return fmt.Errorf("these tests need Chromium: %w", err)
	}
	dir, err := os.MkdirTemp("", "browsertest")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary = filepath.Join(dir, "gpuspan")
	if out, err := exec.Command("go", "build", "-C", "..", "-o", binary, "./cmd/gpuspan").CombinedOutput(); err != nil {
		return fmt.Errorf("building gpuspan: %w\n%s", err, out)
	}

	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(chromium), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	defer stopAllocator()
	ctx, stop := chromedp.NewContext(allocator)
	defer stop()
	browser = ctx
	if err := chromedp.Do(browser); err != nil {
		return err
	}
	m.Run()
	return nil
}

// gpuspan runs the binary and returns its standard output.
func gpuspan(tb testing.TB, args ...string) []byte {
	tb.Helper()
	var stderr strings.Builder
	cmd := exec.Command(binary, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("gpuspan %v: %v\n%s", args, err, &stderr)
	}
	return out
}

// tab is an open page. Its test fails if the page writes to the console, throws, or requests anything.
type tab struct {
	testing.TB
	ctx  context.Context
	path string

	mu         sync.Mutex
	complaints []string
}

// open writes the page of some input files, and waits until it is drawn.
func open(tb testing.TB, files ...string) *tab {
	tb.Helper()
	t := &tab{TB: tb, path: filepath.Join(tb.TempDir(), "report.html")}
	gpuspan(tb, append([]string{"report", "--html", t.path}, files...)...)

	ctx, closeTab := chromedp.NewContext(browser, chromedp.WithListener(t.listen))
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	t.ctx = ctx
	tb.Cleanup(func() {
		closeTab()
		cancel()
		for _, complaint := range t.takeComplaints() {
			tb.Error(complaint)
		}
	})
	t.do(chromedp.EmulateViewport(1440, 1800))
	t.prefer("light")
	t.do(chromedp.Navigate("file://" + t.path))
	t.run("opened")
	return t
}

func (t *tab) listen(event any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch e := event.(type) {
	case *runtime.EventConsoleAPICalled:
		t.complaints = append(t.complaints, fmt.Sprint("console.", e.Type))
	case *runtime.EventExceptionThrown:
		t.complaints = append(t.complaints, e.ExceptionDetails.Exception.Description)
	case *log.EventEntryAdded:
		t.complaints = append(t.complaints, e.Entry.Text)
	case *network.EventRequestWillBeSent:
		if url := e.Request.URL; url != "file://"+t.path && url != "data:," {
			t.complaints = append(t.complaints, "request for "+url)
		}
	}
}

func (t *tab) takeComplaints() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	taken := t.complaints
	t.complaints = nil
	return taken
}

func (t *tab) do(actions ...chromedp.Action[chromedp.Void]) {
	t.Helper()
	if err := chromedp.Do(t.ctx, actions...); err != nil {
		t.Fatal(err)
	}
}

// eval returns the value of an expression, after the page has drawn what is pending. The expression sees the page's
// globals, and may await.
func eval[T any](t *tab, expression string) T {
	t.Helper()
	script := "(async () => { await new Promise(requestAnimationFrame); return " + expression + "; })()"
	value, err := chromedp.Run(t.ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
	if err != nil {
		t.Fatalf("%s: %v", expression, err)
	}
	return value
}

func (t *tab) run(expression string) {
	t.Helper()
	eval[bool](t, "await ("+expression+"), true")
}

// text returns what the elements that match a selector show.
func (t *tab) text(selector string) []string {
	t.Helper()
	return eval[[]string](t, fmt.Sprintf("[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.textContent)", selector))
}

// mustShow checks that the elements that match a selector show all of some texts.
func (t *tab) mustShow(selector string, texts ...string) {
	t.Helper()
	shown := strings.Join(t.text(selector), "\n")
	for _, want := range texts {
		if !strings.Contains(shown, want) {
			t.Errorf("%s lacks %q in %q", selector, want, shown)
		}
	}
}

type point struct {
	X float64 `json:"x"`
	Y float64 `json:"y"`
}

// click clicks the first element that matches a selector and holds a text.
func (t *tab) click(selector, text string) {
	t.Helper()
	p := eval[point](t, fmt.Sprintf(`(e => {
		e.scrollIntoView({block: "nearest"});
		const box = e.getBoundingClientRect();
		return {x: box.x + box.width / 2, y: box.y + box.height / 2};
	})([...document.querySelectorAll(%q)].find(e => e.textContent.includes(%q)))`, selector, text))
	t.do(chromedp.MouseClickXY(p.X, p.Y))
}

func (t *tab) mouse(event input.DispatchMouseEventParams) {
	t.Helper()
	if _, err := chromedp.Call(t.ctx, input.DispatchMouseEvent, event); err != nil {
		t.Fatal(err)
	}
}

func (t *tab) hover(p point) {
	t.Helper()
	t.mouse(input.DispatchMouseEventParams{Type: "mouseMoved", X: p.X, Y: p.Y})
}

// The protocol's bits for modifier keys.
const control, shift = 2, 8

func (t *tab) drag(from, to point, modifiers int64) {
	t.Helper()
	t.mouse(input.DispatchMouseEventParams{Type: "mousePressed", X: from.X, Y: from.Y, Button: "left", Buttons: 1, ClickCount: 1, Modifiers: modifiers})
	t.mouse(input.DispatchMouseEventParams{Type: "mouseMoved", X: to.X, Y: to.Y, Button: "left", Buttons: 1, Modifiers: modifiers})
	t.mouse(input.DispatchMouseEventParams{Type: "mouseReleased", X: to.X, Y: to.Y, Button: "left", ClickCount: 1, Modifiers: modifiers})
}

// prefer sets the system's colour scheme.
func (t *tab) prefer(scheme string) {
	t.Helper()
	media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
	if _, err := chromedp.Call(t.ctx, emulation.SetEmulatedMedia, media); err != nil {
		t.Fatal(err)
	}
}

// bringToFront lets the tab draw, where several are open.
func (t *tab) bringToFront() {
	t.Helper()
	if _, err := chromedp.Call(t.ctx, page.BringToFront, cdp.Empty{}); err != nil {
		t.Fatal(err)
	}
}
