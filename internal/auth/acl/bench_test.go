package acl_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/auth/acl"
)

// lines repeats a format n times, with its number for each %[1]d.
func lines(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func liveBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

const deviceSection = "user dev%[1]d\ntopic write fleet/dev%[1]d/state/#\ntopic read fleet/dev%[1]d/command/+\ntopic read fleet/all\n"

// BenchmarkParse reads a file of 100,000 users with three rules each.
func BenchmarkParse(b *testing.B) {
	before := liveBytes()
	text := lines(100_000, deviceSection)
	var f *acl.File
	for b.Loop() {
		f = parse(b, text)
	}
	b.ReportMetric((liveBytes()-before)/1e6, "kept-MB")
	runtime.KeepAlive(f)
}

// BenchmarkRights times what a connect, a message and a subscribe ask of several kinds of file.
func BenchmarkRights(b *testing.B) {
	const patterns = "pattern write fleet/%u/state/#\npattern read fleet/%u/command/+\npattern read clients/%c/#\npattern deny fleet/+/secret\n"
	const siteRules = "topic read fleet/dev%[1]d/#\ntopic deny fleet/dev%[1]d/secret\n"
	for _, file := range []struct{ name, text string }{
		{"3-rules", lines(1000, deviceSection)},
		{"4-patterns", patterns},
		{"200-patterns", patterns + lines(196, "pattern read fleet/%%u/sensor%[1]d/#\n")},
		{"10000-rules", "user dev7\n" + lines(5000, siteRules)},
	} {
		f, client := parse(b, file.text+"pattern read $replay/#\n"), acl.Client{User: "dev7", ID: "c7", Authenticated: true}
		rights := f.For(client)
		for _, question := range []struct {
			name string
			ask  func() bool
		}{
			{"connect", func() bool { return f.For(client) != nil }},
			{"message", func() bool { return rights.MayRead("fleet/dev7/command/open") }},
			{"group", func() bool { return rights.MayReadAll("fleet/dev7/command/+") }},
			{"replay", func() bool { return rights.MayStartReplay("fleet/dev7/#") }},
		} {
			b.Run(file.name+"/"+question.name, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if !question.ask() {
						b.Fatal("denied")
					}
				}
			})
		}
	}
}
