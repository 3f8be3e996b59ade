package input

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// minProgressBytes is the size under which a bar would only flicker.
const minProgressBytes = 4 << 20

// progress counts the bytes written to it on a bar. A bar that cannot be drawn is no reason to stop reading, so its
// errors are dropped. The nil progress draws nothing.
type progress struct{ bar *progressbar.ProgressBar }

func newProgress(out io.Writer, size int64) *progress {
	if f, ok := out.(*os.File); out == nil || size < minProgressBytes || ok && !term.IsTerminal(int(f.Fd())) {
		return nil
	}
	return &progress{progressbar.NewOptions64(size,
		progressbar.OptionSetWriter(out), progressbar.OptionSetDescription("reading"), progressbar.OptionSetWidth(30),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())}
}

func (p *progress) Write(data []byte) (int, error) {
	if p != nil {
		_ = p.bar.Add(len(data))
	}
	return len(data), nil
}

func (p *progress) clear() {
	if p != nil {
		_ = p.bar.Clear()
	}
}
