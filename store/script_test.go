package store_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
)

// TestScripts runs the scenarios in testdata, whose README.md has the language.
// Each runs once for every interruption, which then follows every commit.
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatal("found no scripts:", err)
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		check(t, err)
		steps, variants := parseScript(string(text)), interruptions
		if steps[0].command == "large" {
			steps, variants = steps[1:], []interruption{{"reopen", (*fixture).reopen}}
		}
		for _, interrupt := range variants {
			t.Run(filepath.Base(path)+"/"+interrupt.name, func(t *testing.T) {
				f := fresh(t)
				for _, step := range steps {
					if step.command == "reset" {
						f = fresh(t)
						continue
					}
					index := f.Head().Index
					same(t, fmt.Sprintf("%s:%d: %s", path, step.line, step.command), step.want, f.run(step.command))
					if f.Head().Index != index {
						interrupt.do(f)
					}
				}
			})
		}
	}
}

type step struct {
	line    int
	command string
	want    []string
}

func parseScript(text string) (steps []step) {
	for i, line := range strings.Split(text, "\n") {
		if want, ok := strings.CutPrefix(line, "> "); ok {
			last := &steps[len(steps)-1]
			last.want = append(last.want, want)
		} else if line != "" && line[0] != '#' {
			steps = append(steps, step{line: i + 1, command: line})
		}
	}
	return steps
}

func (f *fixture) run(command string) []string {
	command, body, _ := strings.Cut(command, ": ")
	w := parseWords(f.t, command)
	defer w.finish()
	switch verb := w.next(); verb {
	case "batch":
		b := entry.Batch{Origin: w.origin(), First: ident.Seq(w.number(w.next()))}
		for text := range strings.SplitSeq(body, ";") {
			b.Add(parseEntry(f.t, text).Append(nil))
		}
		return showEvents(f.commit(b))
	case "send":
		origin := w.origin()
		first, last, _ := strings.Cut(w.next(), "-")
		b := entry.Batch{Origin: origin, First: ident.Seq(w.number(first))}
		payload := strings.Repeat("x", int(w.option("bytes")))
		for seq, end := w.number(first), w.number(last); seq <= max(end, uint64(b.First)); seq++ {
			b.Add(publish(numbered, payload, ident.Version(seq)).Append(nil))
		}
		return showEvents(f.commit(b))
	case "seal":
		return showEvents(f.commit(entry.Seal{Origin: w.origin(), Last: ident.Seq(w.option("last"))}))
	case "origins":
		return showEach(f.Origins(), showOrigin)
	case "history":
		return showEach(f.history(w.next()), showMessage)
	case "record":
		return []string{f.showRecord(f.record(w.next()))}
	case "session":
		session, err := f.Session("device")
		check(f.t, err)
		return []string{showSession(session)}
	default:
		f.t.Fatalf("unknown command %q", verb)
		return nil
	}
}

// numbered is the topic of the messages that send makes, whose version is their seq.
const numbered = "numbered"

func showEach[T any](items []T, show func(T) string) (lines []string) {
	for _, item := range items {
		lines = append(lines, show(item))
	}
	return lines
}

// showFields leaves out the names whose value is zero.
func showFields(line string, namesAndValues ...any) string {
	for i := 0; i < len(namesAndValues); i += 2 {
		switch value := fmt.Sprint(namesAndValues[i+1]); value {
		case "", "0", "false":
		case "true":
			line += fmt.Sprint(" ", namesAndValues[i])
		default:
			line += fmt.Sprint(" ", namesAndValues[i], "=", value)
		}
	}
	return line
}

func showEvents(events []state.Event) (lines []string) {
	for i := 0; i < len(events); i++ {
		switch e := events[i].(type) {
		case *state.Message:
			if e.Topic != numbered {
				lines = append(lines, showMessage(e))
				continue
			}
			run := state.Range{First: ident.Seq(e.Stamp.Version), Last: ident.Seq(e.Stamp.Version)}
			for ; i+1 < len(events); i, run.Last = i+1, run.Last+1 {
				next, ok := events[i+1].(*state.Message)
				if !ok || next.Stamp != (ident.Stamp{Version: ident.Version(run.Last + 1), Origin: e.Stamp.Origin}) {
					break
				}
			}
			lines = append(lines, fmt.Sprintf("logged %x %s", uint64(e.Stamp.Origin), showRanges(state.Ranges{run})))
		case state.Fenced:
			lines = append(lines, fmt.Sprintf("fenced %x %d", uint64(e.Origin), e.Seq))
		case state.Sealed:
			lines = append(lines, showFields(fmt.Sprintf("sealed %x", uint64(e.Origin.Incarnation)), "lost", showRanges(e.Lost)))
		case state.SessionEvent:
			lines = append(lines, fmt.Sprintf("%s at %d: %s", showEpoch(e.Epoch), e.At, showChange(e.Change)))
		}
	}
	return lines
}

func showMessage(m *state.Message) string {
	return showFields(fmt.Sprintf("%d %s@%d", m.Position, m.Payload, uint64(m.Stamp.Version)),
		"late", m.Late, "superseded", m.Superseded, "replaces", m.Replaces)
}

func (f *fixture) showRecord(r state.Record) string {
	value := "none"
	if r.Value.Exists() {
		value = string(f.message(r.Value.Position).Payload)
	}
	return fmt.Sprintf("version %d, value %s@%d", uint64(r.Newest.Stamp.Version), value, uint64(r.Value.Stamp.Version))
}

func showRanges(ranges state.Ranges) string {
	return strings.Join(showEach(ranges, func(r state.Range) string {
		if r.First == r.Last {
			return fmt.Sprint(r.First)
		}
		return fmt.Sprint(r.First, "-", r.Last)
	}), ",")
}

func showOrigin(o state.Origin) string {
	return showFields(fmt.Sprintf("%x", uint64(o.Incarnation)), "mark", o.Mark, "held", showRanges(o.Held), "gaps", showRanges(o.Gaps()),
		"sealed", o.Sealed, "lost", showRanges(o.Lost), "duplicates", o.Duplicates, "refused", o.Refused)
}

func showEpoch(e ident.Epoch) string {
	if e.IsZero() {
		return ""
	}
	return fmt.Sprintf("%x.%d", uint64(e.Origin), uint64(e.Version))
}

func showSession(s state.Session) string {
	if s.Epoch.IsZero() {
		return "none"
	}
	inflight := showEach(s.Inflight, func(f entry.Inflight) string { return fmt.Sprint(f.Position) })
	return showFields(showEpoch(s.Epoch), "connected", s.Connected, "born", showEpoch(s.Born), "leaving", showEpoch(s.Leaving),
		"expiry", s.Expiry, "left", s.Left, "cursor", s.Cursor, "inflight", strings.Join(inflight, ","))
}

func showSubscriptions(subscriptions []state.Subscription) string {
	return strings.Join(showEach(subscriptions, func(s state.Subscription) string {
		line := showFields(s.Pattern, "qos", s.QoS, "start", s.Start)
		if s.Scan.Pending {
			line = showFields(line, "scanning", true, "at", s.Scan.At, "after", s.Scan.After)
		}
		return " [" + line + "]"
	}), "")
}

func showChange(change state.Change) string {
	switch c := change.(type) {
	case state.Connected:
		return showFields("connected", "resumed", c.Resumed, "cursor", c.Session.Cursor) + showSubscriptions(c.Subscriptions)
	case state.HandedOver:
		return showFields("handed over", "cursor", c.Session.Cursor) + showSubscriptions(c.Subscriptions)
	case state.Subscribed:
		return "subscribed" + showSubscriptions(c.Subscriptions)
	case state.Unsubscribed:
		return "unsubscribed " + strings.Join(c.Patterns, " ")
	case state.Outdated:
		return "outdated"
	}
	return fmt.Sprintf("%#v", change)
}
