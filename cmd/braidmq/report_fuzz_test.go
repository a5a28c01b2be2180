package main

import (
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzPrintedJSONIsOneGraphicLineOfTheSameText(f *testing.F) {
	for _, text := range []string{"", "plain", "caf\u00e9\n", "\x7f", "\u009b2J and \u202e, then \U000e0001 between", "\xff"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var printed strings.Builder
		must(t, printJSON(&printed, text))
		line, ended := strings.CutSuffix(printed.String(), "\n")
		if !ended || strings.ContainsFunc(line, func(r rune) bool { return !strconv.IsGraphic(r) }) {
			t.Errorf("%q is printed as %q", text, &printed)
		}
		if got := decode[string](t, line); got != text && utf8.ValidString(text) {
			t.Errorf("%q is read back as %q", text, got)
		}
	})
}
