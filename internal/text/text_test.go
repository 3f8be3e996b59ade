package text

import "testing"

func check(t *testing.T, cases [][2]string) {
	t.Helper()
	for _, c := range cases {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestPrintableSpellsOutWhatSteersTerminals(t *testing.T) {
	check(t, [][2]string{
		{Printable(`gemm<float, "a\b"> 前向 µ`), `gemm<float, "a\b"> 前向 µ`},
		{Printable("\x1b[2Ja\r\n\tb\x7f"), `\x1b[2Ja\r\n\tb\x7f`},
		{Printable("\u009b31m \x9b31m"), `\u009b31m \x9b31m`},
		{Printable("a\u202eb\u2028"), `a\u202eb\u2028`},
	})
}

func TestQuantitiesHaveThreeDigits(t *testing.T) {
	check(t, [][2]string{
		{Duration(0), "0 ns"}, {Duration(999), "999 ns"}, {Duration(1000), "1.00 µs"}, {Duration(9_996), "10.0 µs"},
		{Duration(99_960), "100 µs"}, {Duration(999_600), "1.00 ms"}, {Duration(-1_250_000), "-1.25 ms"},
		{Duration(90e9), "90.0 s"}, {Duration(150e9), "2.50 min"}, {Duration(3600e9 * 2000), "2000 h"},
		{Bytes(12), "12 B"}, {Bytes(1_250_000), "1.25 MB"}, {Bytes(1<<64 - 1), "18447 PB"},
	})
}

func TestPercentNeverRoundsToAllOrNothing(t *testing.T) {
	check(t, [][2]string{
		{Percent(0, 0), "-"}, {Percent(0, 5), "0%"}, {Percent(5, 5), "100%"}, {Percent(413, 1000), "41.3%"},
		{Percent(1, 1e6), "<0.1%"}, {Percent(999_999, 1e6), ">99.9%"}, {Percent(3, 2), "150.0%"},
	})
}
