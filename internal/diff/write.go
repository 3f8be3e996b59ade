package diff

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"text/tabwriter"

	"github.com/dustin/go-humanize/english"

	"github.com/gpuspan/gpuspan/internal/text"
)

// Unless all is asked for, tables are cut to so many rows.
const (
	shownKernels = 15
	shownGPUs    = 16
)

// WriteJSON writes the result as one JSON object, with every row.
func (r *Result) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}

// WriteText writes the changes of the Worst GPU, after an overview if there are several. With all, it writes every row
// of every GPU.
func (r *Result) WriteText(w io.Writer, all bool) error {
	p := &printer{all: all}
	p.line("A: %s", r.A)
	p.line("B: %s", r.B)
	if len(r.Devices) > 1 {
		var rows []Row
		for i := range r.Devices {
			c := &r.Devices[i]
			rows = append(rows, Row{Name: fmt.Sprintf("%s, per %s", c.B.label(), c.Basis), Change: c.Total})
		}
		p.table("GPU", rows, shownGPUs)
	}
	p.unpaired("A", r.OnlyInA)
	p.unpaired("B", r.OnlyInB)
	worst := r.Worst()
	for i := range r.Devices {
		if c := &r.Devices[i]; all || c == worst {
			p.line("")
			if len(r.Devices) > 1 {
				p.line("%s", c.B.label())
			}
			p.comparison(c)
		}
	}
	_, err := p.out.WriteTo(w)
	return err
}

// Summary says in one sentence how the total changed.
func (c *Comparison) Summary() string {
	subject, total := "A step", c.Total
	if c.Basis == PerRun {
		subject = "The whole run"
	}
	times := fmt.Sprintf("%s in A, %s in B", text.Duration(total.ANs), text.Duration(total.BNs))
	noise := "noise ±" + text.Percent(total.NoiseNs, total.ANs)
	if total.Verdict == Same {
		return fmt.Sprintf("%s differs by no more than noise: %s (%s, %s).", subject, times, total.percent(), noise)
	}
	return fmt.Sprintf("%s is %s in B: %s (%s, %s).", subject, total.Verdict, times, total.percent(), noise)
}

func (s *Side) label() string {
	if s.Rank != nil {
		return fmt.Sprintf("rank %d on %s", *s.Rank, s.Device)
	}
	return fmt.Sprintf("pid %d on %s", s.PID, s.Device)
}

func (c *Change) percent() string {
	if c.Percent == nil {
		return "-"
	}
	return fmt.Sprintf("%+.1f%%", *c.Percent)
}

type printer struct {
	out bytes.Buffer
	all bool
}

func (p *printer) line(format string, args ...any) {
	p.out.WriteString(text.Printable(fmt.Sprintf(format, args...)) + "\n")
}

func (p *printer) unpaired(run string, sides []Side) {
	switch {
	case len(sides) == 1:
		p.line("Only in %s: %s.", run, sides[0].label())
	case len(sides) > 1:
		p.line("Only in %s: %s and %d more.", run, sides[0].label(), len(sides)-1)
	}
}

func (p *printer) comparison(c *Comparison) {
	p.line("%s", c.Summary())
	p.basis("A", &c.A, c.Basis)
	p.basis("B", &c.B, c.Basis)
	if c.Basis == PerRun {
		p.line("  Whole runs are compared, warm-up included. That is fair only if they did the same amount of work.")
	}
	if c.A.Model != c.B.Model && c.A.Model != "" && c.B.Model != "" {
		p.line("  The GPUs differ: %s in A, %s in B.", c.A.Model, c.B.Model)
	}
	per := " per " + string(c.Basis)
	p.table("state"+per, p.only(c.States, func(r *Row) bool { return r.ANs > 0 || r.BNs > 0 }), len(c.States))

	// A trifle that comes or goes is left to the count below.
	matters := func(r *Row) bool { return max(r.DeltaNs, -r.DeltaNs) > r.NoiseNs }
	p.table("class"+per, p.only(c.Classes, matters), len(c.Classes))
	p.table("kernel"+per, p.only(c.Kernels, matters), shownKernels)
	verdicts := map[Verdict]int{}
	for _, row := range c.Kernels {
		verdicts[row.Verdict]++
	}
	p.line("")
	p.line("Kernels: %d slower, %d faster, %d new, %d vanished, %d within noise.",
		verdicts[Slower], verdicts[Faster], verdicts[New], verdicts[Vanished], verdicts[Same])
}

// basis says what was measured of one run.
func (p *printer) basis(run string, s *Side, basis Basis) {
	steps := english.Plural(s.Steps, "step", "")
	switch {
	case s.Steps == 0:
		p.line("  %s: no steady steps found.", run)
	case basis == PerStep && s.Period != "":
		p.line("  %s: %s after warm-up. A step is %s.", run, steps, s.Period)
	case basis == PerStep:
		p.line("  %s: %s after warm-up, from its longest loop.", run, steps)
	}
	if basis == PerStep && s.SlowStepsLeftOut > 0 {
		p.line("  %s: %s left out.", run, english.Plural(s.SlowStepsLeftOut, "unusually slow step", ""))
	}
	if s.UnattributedGraphNs > 0 {
		p.line("  %s: %s of the time is in graphs that were not looked into, and their kernels are missing.",
			run, text.Percent(s.UnattributedGraphNs, s.WallNs))
	}
	if basis == PerRun && s.UnobservedNs > 0 {
		p.line("  %s: %s of the time is unobserved, and its kernels are missing.", run, text.Percent(s.UnobservedNs, s.WallNs))
	}
}

// only drops the rows that are not worth showing, unless all is asked for.
func (p *printer) only(rows []Row, keep func(*Row) bool) []Row {
	return slices.DeleteFunc(slices.Clone(rows), func(r Row) bool { return !p.all && !keep(&r) })
}

// table has names in its last column, so that long ones need no cutting.
func (p *printer) table(heading string, rows []Row, limit int) {
	if len(rows) == 0 {
		return
	}
	if p.all {
		limit = len(rows)
	}
	p.line("")
	const leastWidth, padding = 10, 2
	w := tabwriter.NewWriter(&p.out, leastWidth, 0, padding, ' ', tabwriter.AlignRight)
	fmt.Fprintf(w, "A\tB\tchange\t\t\t  %s\n", heading)
	for _, r := range rows[:min(limit, len(rows))] {
		name, sign, verdict := text.Printable(r.Name), "", string(r.Verdict)
		if r.Verdict == Same {
			verdict = "noise"
		}
		if a, b := launches(r.ACount), launches(r.BCount); a != b && r.ACount > 0 && r.BCount > 0 {
			name += fmt.Sprintf(" (launches: %s → %s)", a, b)
		}
		if r.Estimated {
			name += " (estimated)"
		}
		if r.DeltaNs > 0 {
			sign = "+"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t  %s\n",
			text.Duration(r.ANs), text.Duration(r.BNs), sign+text.Duration(r.DeltaNs), r.percent(), verdict, name)
	}
	_ = w.Flush() // A buffer does not fail.
	if len(rows) > limit {
		p.line("  and %d more, which --all lists", len(rows)-limit)
	}
}

func launches(count float64) string {
	if count >= 10 {
		return strconv.FormatFloat(count, 'f', 0, 64)
	}
	return strconv.FormatFloat(count, 'g', 2, 64)
}
