package top

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/gdamore/tcell/v2"
	"github.com/mattn/go-runewidth"

	"github.com/gpuspan/gpuspan/internal/control"
)

const (
	plainWidth   = 160
	plainKernels = 5
	nobody       = "No process that you may see is connected."
)

// Options says what to show.
type Options struct {
	// Fetch returns the running processes. It may return some together with an error.
	Fetch func(context.Context) ([]control.Process, error)
	// Interval is the time between samples.
	Interval time.Duration
	// SinceStart shows totals in place of the latest seconds.
	SinceStart bool
}

// Print writes one frame as plain text. Unless it shows totals, it watches for one interval first.
func Print(ctx context.Context, out io.Writer, o Options) error {
	var m model
	processes, err := o.Fetch(ctx)
	if m.add(processes); len(processes) > 0 && !o.SinceStart {
		select {
		case <-time.After(o.Interval):
		case <-ctx.Done():
			return ctx.Err()
		}
		processes, err = o.Fetch(ctx)
		m.add(processes)
	}
	rows, lines := m.rows(o.SinceStart), []line{tableHeading(plainWidth)}
	if len(rows) == 0 {
		if err != nil {
			return err
		}
		lines = []line{{{nobody, plain}}}
	}
	for i := range rows {
		lines = append(lines, tableRow(&rows[i], plainWidth))
	}
	for i := range rows {
		lines = append(append(lines, nil), details(&rows[i], plainWidth, 0, plainKernels)...)
	}
	var page strings.Builder
	for _, l := range lines {
		for _, p := range l {
			page.WriteString(p.text)
		}
		page.WriteByte('\n')
	}
	_, writeErr := io.WriteString(out, page.String())
	return errors.Join(err, writeErr)
}

// view is the state of the live screen.
type view struct {
	model
	sinceStart bool
	// problem is the error of the last sample.
	problem  error
	sampled  bool
	selected rowKey
	// first is the top row of the table.
	first int
}

type fetched struct {
	processes []control.Process
	err       error
}

// Show draws on an initialized screen until the user quits or ctx ends. It outlasts agents, and finds new ones.
func Show(ctx context.Context, screen tcell.Screen, o Options) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	events, samples := make(chan tcell.Event), make(chan fetched)
	go screen.ChannelEvents(events, ctx.Done())
	go poll(ctx, o, samples)
	v := view{sinceStart: o.SinceStart}
	for {
		v.draw(screen)
		select {
		case s := <-samples:
			v.add(s.processes)
			v.problem, v.sampled = s.err, true
		case event := <-events:
			switch event := event.(type) {
			case nil, *tcell.EventError:
				return
			case *tcell.EventResize:
				screen.Sync()
			case *tcell.EventKey:
				if quit := v.press(event); quit {
					return
				}
			}
		}
	}
}

func poll(ctx context.Context, o Options, samples chan<- fetched) {
	ticker := time.NewTicker(o.Interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		processes, err := o.Fetch(ctx)
		select {
		case samples <- fetched{processes, err}:
		case <-ctx.Done():
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

func (v *view) press(key *tcell.EventKey) (quit bool) {
	switch k, r := key.Key(), key.Rune(); {
	case k == tcell.KeyCtrlC || k == tcell.KeyEscape || r == 'q':
		return true
	case k == tcell.KeyDown || r == 'j':
		v.move(1)
	case k == tcell.KeyUp || r == 'k':
		v.move(-1)
	case r == 't':
		v.sinceStart = !v.sinceStart
	}
	return false
}

func (v *view) move(by int) {
	if rows := v.rows(true); len(rows) > 0 {
		v.selected = rows[min(max(v.selection(rows)+by, 0), len(rows)-1)].key()
	}
}

// selection falls back on the first row.
func (v *view) selection(rows []row) int {
	return max(0, slices.IndexFunc(rows, func(r row) bool { return r.key() == v.selected }))
}

func (v *view) lines(width, height int) []line {
	period, other := "latest "+time.Duration(recent).String(), "totals"
	if v.sinceStart {
		period, other = "since start", "latest"
	}
	rows := v.rows(v.sinceStart)
	shown := min(len(rows), max(1, (height-3)/2))
	selected := v.selection(rows)
	v.first = max(min(v.first, selected, len(rows)-shown), selected-shown+1)
	if shown < len(rows) {
		period += fmt.Sprintf(", rows %d-%d of %d", v.first+1, v.first+shown, len(rows))
	}
	lines := []line{{{"gpuspan top  ", bold}, {period, plain}, {"   ↑↓ select  t " + other + "  q quit", faint}}, nil}
	if v.problem != nil {
		for _, part := range wrap(v.problem.Error(), width) {
			lines = append(lines, line{styled(alarm, "%s", part)})
		}
	} else if v.sampled && len(rows) == 0 {
		lines = append(lines, line{{nobody, plain}})
	}
	if len(rows) == 0 {
		return lines
	}
	lines = append(lines, tableHeading(width))
	for i := v.first; i < v.first+shown; i++ {
		l := tableRow(&rows[i], width)
		if i == selected {
			l[0].style = l[0].style.Reverse(true)
		}
		lines = append(lines, l)
	}
	lines = append(lines, nil)
	return append(lines, details(&rows[selected], width, height-len(lines), 1)...)
}

func (v *view) draw(screen tcell.Screen) {
	screen.Clear()
	for y, l := range v.lines(screen.Size()) {
		x := 0
		for _, p := range l {
			screen.PutStrStyled(x, y, p.text, p.style)
			x += runewidth.StringWidth(p.text)
		}
	}
	screen.Show()
}
