package store_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store"
	"github.com/braidmq/braidmq/store/internal/schema"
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
				t.Parallel()
				f := startScript(t)
				for _, step := range steps {
					if next := f.switchTo(t, step.command); next != nil {
						f = next
						continue
					}
					index := f.Head().Index
					same(t, fmt.Sprintf("%s:%d: %s", path, step.line, step.command), step.want, f.run(step.command))
					if f.Head().Index != index {
						if f.parent == nil { // a fork is never opened again
							interrupt.do(f)
						}
						f.checkDue()
						f.checkAccounts()
					}
				}
			})
		}
	}
}

func startScript(t *testing.T) *fixture {
	f := fresh(t)
	f.now = 1000
	return f
}

// switchTo is nil unless command goes on with another store.
func (f *fixture) switchTo(t *testing.T, command string) *fixture {
	switch verb, node, _ := strings.Cut(command, " "); verb {
	case "reset":
		return startScript(t)
	case "fork":
		forked, _ := f.fork(node)
		return forked
	case "unfork":
		return f.parent
	}
	return nil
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
	case "crowd":
		b := entry.Batch{Origin: w.origin(), First: 1}
		for i := range ident.Version(w.number(w.next())) {
			e := parseEntry(f.t, body)
			e.Client, e.Epoch.Version = fmt.Sprint("device", i), i+1
			b.Add(e.Append(nil))
		}
		if w.flag("alive") {
			f.commit(b)
		} else {
			f.commit(b, entry.DeclareLost{Origin: b.Origin})
		}
		return nil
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
		return showEvents(f.commit(entry.Seal{Origin: w.origin(), Last: ident.Seq(w.option("last")), DelaysDisconnects: w.flag("delays-disconnects")}))
	case "lose":
		return showEvents(f.commit(entry.DeclareLost{Origin: w.origin()}))
	case "delete":
		return showEvents(f.commit(entry.Delete{FirstEpoch: w.epoch(w.next()), Client: cmp.Or(w.next(), "device")}))
	case "tick":
		f.now = max(f.now, ident.CommitTime(w.number(w.next())))
		return showEvents(f.commit(entry.Tick{}))
	case "upgrade":
		return showEvents(f.commit(entry.Upgrade{To: ident.RulesLevel(w.number(w.next()))}))
	case "skip":
		f.now = ident.CommitTime(w.number(w.next()))
		return showEvents(f.commit(entry.Skip{From: ident.CommitTime(w.option("from")), Downtime: w.flag("downtime")}, entry.Tick{}))
	case "quiet-tick":
		f.commit(entry.Tick{})
		return nil
	case "time":
		f.now = ident.CommitTime(w.number(w.next()))
		return nil
	case "timers":
		return showEach(f.timers(), func(t schema.Timer) string { return strings.TrimSpace(fmt.Sprint(t.Due, " ", t.Name)) })
	case "keys":
		return showCounts(f.sessionKeys())
	case "group":
		pattern := w.next()
		return showGroup(stored(f, schema.GetGroup, pattern), stored(f, schema.Members, pattern))
	case "subscriptions":
		return []string{"subscriptions" + showSubscriptions(stored(f, schema.Subscriptions, cmp.Or(w.next(), "device")))}
	case "origins":
		return showEach(f.Origins(), showOrigin)
	case "history":
		return showEach(f.history(w.next()), showMessage)
	case "record":
		return []string{f.showRecord(f.record(w.next()))}
	case "producer":
		producer, err := f.Producer(w.next())
		check(f.t, err)
		return []string{showProducer(producer)}
	case "inspect":
		i, err := store.Reader{Store: f.Store}.Inspect(cmp.Or(w.next(), "device"))
		check(f.t, err)
		return []string{showFields("inspected", "reason", i.DisconnectReason, "will", i.WillTopic, "owed", i.Owed, "more", i.OwedMore)}
	case "session":
		return []string{showSession(f.session(cmp.Or(w.next(), "device")))}
	default:
		return f.runRetention(verb, w)
	}
}

func (f *fixture) runRetention(verb string, w *words) []string {
	r := f.Retention()
	switch verb {
	case "floor":
		r.Tail.Position = cmp.Or(ident.Position(w.number(w.next())), r.Tail.Position)
		return showEvents(f.commit(entry.Floor{To: r.Tail}))
	case "sweep":
		return showEvents(f.sweep(store.SweepTerms{Shipped: ident.Version(w.option("shipped"))}))
	case "step":
		return showEvents(f.commit(w.sweep(r)))
	case "retention":
		return []string{showFields("retention", "trimmed", r.Trimmed.Position, "floor", r.Floor.Position, "horizon", uint64(r.Horizon), "lost", r.Lost)}
	case "carried":
		owner := ownerNamed(cmp.Or(w.next(), "device"))
		return []string{showFields("carried", "positions", showList(positionsOfMessages(f.carried(owner))), "lost", f.carry(owner).Lost)}
	case "read":
		messages, err := f.Messages([]ident.Position{ident.Position(w.number(w.next()))})
		if errors.Is(err, state.ErrPruned) {
			return []string{"pruned"}
		}
		check(f.t, err)
		return showEach(messages, showMessage)
	default:
		f.t.Fatalf("unknown command %q", verb)
		return nil
	}
}
