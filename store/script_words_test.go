package store_test

import (
	"strconv"
	"strings"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
)

// words is one command or entry of a script. Reading a word uses it up, so that
// a misspelt option fails the script instead of weakening it.
type words struct {
	t       tester
	plain   []string
	options map[string]string
}

func parseWords(t tester, text string) *words {
	w := &words{t: t, options: map[string]string{}}
	for _, word := range strings.Fields(text) {
		if name, value, ok := strings.Cut(word, "="); ok {
			w.options[name] = value
		} else {
			w.plain = append(w.plain, word)
		}
	}
	return w
}

func (w *words) finish() {
	if len(w.plain)+len(w.options) > 0 {
		w.t.Fatalf("unused words %v %v", w.plain, w.options)
	}
}

func (w *words) next() (word string) {
	if len(w.plain) > 0 {
		word, w.plain = w.plain[0], w.plain[1:]
	}
	return word
}

func (w *words) flag(name string) bool {
	return len(w.plain) > 0 && w.plain[0] == name && w.next() == name
}

func (w *words) text(name string) string {
	defer delete(w.options, name)
	return w.options[name]
}

func (w *words) option(name string) uint64 { return w.number(w.text(name)) }

func (w *words) number(text string) uint64 { return w.parse(text, 10) }

func (w *words) parse(text string, base int) uint64 {
	n, err := strconv.ParseUint("0"+text, base, 64)
	check(w.t, err)
	return n
}

func (w *words) origin() ident.Origin {
	name := w.next()
	return ident.Origin{Node: name[:1], Incarnation: ident.Incarnation(w.parse(name, 16))}
}

func (w *words) epoch(text string) ident.Epoch {
	origin, version, _ := strings.Cut(text, ".")
	return ident.Epoch{Origin: ident.Incarnation(w.parse(origin, 16)), Version: ident.Version(w.number(version))}
}

func (w *words) progress() *entry.Progress {
	if _, ok := w.options["cursor"]; !ok {
		return nil
	}
	p := &entry.Progress{Cursor: ident.Position(w.option("cursor"))}
	if position := w.option("inflight"); position != 0 {
		p.Inflight = []entry.Inflight{{ID: 1, Position: ident.Position(position)}}
	}
	if pattern := w.text("scan"); pattern != "" {
		scan := entry.Scan{Round: ident.Version(w.option("round")), At: ident.Position(w.option("at")), After: w.text("after")}
		scan.Pending = scan.After != ""
		p.Scans = []entry.ScanPoint{{Pattern: pattern, Scan: scan}}
	}
	return p
}

func parseEntry(t tester, text string) entry.Entry {
	w := parseWords(t, text)
	defer w.finish()
	e := entry.Entry{Client: "device", Version: ident.Version(w.option("version"))}
	e.Epoch.Version = ident.Version(w.option("epoch"))
	switch verb := w.next(); verb {
	case "publish", "put", "delete":
		p := &entry.Publish{Topic: w.next(), QoS: 1, Retain: verb != "publish"}
		payload, version, _ := strings.Cut(w.next(), "@")
		p.Payload, p.AwaitsQuorum = []byte(payload), w.flag("awaits")
		e.Op, e.Version = p, ident.Version(w.number(version))
	case "connect":
		e.Op = &entry.Connect{Previous: w.epoch(w.text("previous")), Clean: w.flag("clean"), Expiry: entry.Expiry(w.option("expiry"))}
	case "subscribe":
		filter := entry.Filter{Pattern: w.next(), QoS: ident.QoS(w.option("qos")), RetainHandling: entry.SendNoRetained}
		if w.flag("retained") {
			filter.RetainHandling = entry.SendRetained
		} else if w.flag("retained-if-new") {
			filter.RetainHandling = entry.SendRetainedIfNew
		}
		e.Op = &entry.Subscribe{Filters: []entry.Filter{filter}}
	case "unsubscribe":
		e.Op = &entry.Unsubscribe{Patterns: []string{w.next()}}
	case "progress":
		e.Op = w.progress()
	case "disconnect":
		e.Op = &entry.Disconnect{Expiry: entry.Expiry(w.option("expiry")), Progress: w.progress()}
	default:
		t.Fatalf("unknown entry %q", verb)
	}
	return e
}
