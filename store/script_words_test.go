package store_test

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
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
	i := slices.Index(w.plain, name)
	if i >= 0 {
		w.plain = slices.Delete(w.plain, i, i+1)
	}
	return i >= 0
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

func (w *words) positions(name string) (positions []ident.Position) {
	for text := range strings.FieldsFuncSeq(w.text(name), func(r rune) bool { return r == ',' }) {
		positions = append(positions, ident.Position(w.number(text)))
	}
	return positions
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
	if w.options["cursor"] == "" && w.options["group"] == "" && w.options["inflight"] == "" {
		return nil
	}
	p := &entry.Progress{Cursor: ident.Position(w.option("cursor"))}
	p.ReplayTruncated, p.Rejoins, p.ServedAhead = w.flag("cut-short"), w.flag("rejoins"), w.served()
	if w.options["base"] != "" {
		p.Island = &entry.Island{Base: ident.Position(w.option("base")), Rebases: w.flag("rebases")}
	}
	awaits := entry.Puback
	if w.flag("pubrec") {
		awaits = entry.Pubrec
	} else if w.flag("pubcomp") {
		awaits = entry.Pubcomp
	}
	for i, position := range w.positions("inflight") {
		p.Inflight = append(p.Inflight, entry.Inflight{ID: ident.PacketID(i + 1), Position: position, Awaits: awaits})
	}
	for _, position := range w.positions("qos2") {
		p.Inflight = append(p.Inflight, entry.Inflight{ID: ident.PacketID(len(p.Inflight) + 1), Position: position, Awaits: entry.Pubrec})
	}
	if pattern := w.text("scan"); pattern != "" {
		scan := entry.Scan{SubscribeVersion: ident.Version(w.option("round")), At: ident.Position(w.option("at")), After: w.text("after")}
		scan.Pending = scan.After != ""
		scan.RequestHash = entry.RequestHash(w.option("hash"))
		scan.Replays = scan.RequestHash != 0
		p.Scans = []entry.ScanProgress{{Pattern: pattern, Scan: scan}}
	}
	if pattern := w.text("group"); pattern != "" {
		p.Groups = []entry.GroupProgress{{Pattern: pattern, Stalled: w.flag("stalled"), Draining: w.flag("draining"), Lanes: w.laneProgress()}}
	}
	return p
}

func (w *words) served() (s entry.ServedAhead) {
	if node, through, ok := strings.Cut(w.text("had"), "@"); ok {
		s.ServedByIsland = token.ServedByIsland{Site: ident.SiteOf(node), Through: ident.Version(w.number(through))}
	}
	for _, version := range w.positions("unpositioned") {
		s.Unpositioned = append(s.Unpositioned, entry.Unpositioned{Version: ident.Version(version)})
	}
	s.QoS01Through = ident.Position(w.option("passed"))
	return s
}

func (w *words) laneProgress() (points []entry.LaneProgress) {
	first, last, _ := strings.Cut(w.text("lanes"), "-")
	if first == "" {
		return nil
	}
	point := entry.LaneProgress{Grant: ident.Grant(w.option("grant")), Cursor: ident.Position(w.option("served")), Released: w.flag("released")}
	point.Pending = w.positions("pending")
	if w.flag("bound") {
		point.Bound = []ident.PacketID{1}
	}
	for n := w.number(first); n <= w.number(cmp.Or(last, first)); n++ {
		point.Lane = ident.Lane(n)
		points = append(points, point)
	}
	return points
}

func (w *words) connect() *entry.Connect {
	c := &entry.Connect{Previous: w.epoch(w.text("previous")), Clean: w.flag("clean"), Expiry: w.expiry()}
	c.SurvivesCutOff, c.AcceptedOnIsland, c.User = w.flag("survives-cut-off"), w.flag("on-island"), w.text("user")
	if name := w.text("producer"); name != "" {
		c.Producer = &entry.ProducerConnect{Name: name, Instance: w.text("instance"), Previous: w.epoch(w.text("after"))}
	}
	if payload := w.text("will"); payload != "" {
		c.Will = &entry.Publish{Topic: "status", QoS: 1, Retain: true, Payload: []byte(payload)}
		c.WillDelay = entry.Expiry(w.option("delay"))
	}
	return c
}

func (w *words) expiry() entry.Expiry {
	if text := w.text("expiry"); text != "never" {
		return entry.Expiry(w.number(text))
	}
	return entry.Never
}

func (w *words) sweep(r state.Retention) entry.Sweep {
	s := entry.Sweep{Follows: r.Sweep, ID: r.Sweep + 1, Values: w.positions("values"), Horizon: ident.Version(w.option("horizon"))}
	if s.Trimmed.Position = ident.Position(w.option("trimmed")); w.flag("stale") {
		s.Follows--
	}
	if name := w.text("owner"); name != "" {
		s.Owed = []entry.OwedMessages{{
			Owner: ownerNamed(name), Keep: w.positions("keep"), Through: ident.Position(w.option("through")), Lost: w.option("lost"),
		}}
	}
	return s
}

func (w *words) replay() *entry.Replay {
	r := &entry.Replay{RequestHash: entry.RequestHash(w.option("hash"))}
	switch {
	case r.RequestHash == 0:
		return nil
	case w.options["after"] != "":
		r.Start, r.Token = entry.FromToken, token.Plain(ident.Position(w.option("after")))
	case w.options["since"] != "":
		r.Start, r.Time = entry.FromTime, ident.CommitTime(w.option("since"))
	}
	return r
}

func parseEntry(t tester, text string) entry.Entry {
	w := parseWords(t, text)
	defer w.finish()
	e := entry.Entry{Client: cmp.Or(w.text("client"), "device"), Version: ident.Version(w.option("version"))}
	e.Epoch.Version = ident.Version(w.option("epoch"))
	switch verb := w.next(); verb {
	case "publish", "put", "delete":
		p := &entry.Publish{Topic: w.next(), QoS: 1, Retain: verb != "publish"}
		payload, version, _ := strings.Cut(w.next(), "@")
		p.Payload, p.AwaitsQuorum = []byte(payload), w.flag("awaits")
		if p.ID = ident.PacketID(w.option("id")); p.ID != 0 {
			p.QoS, p.AwaitsQuorum = 2, true
		}
		p.Expiry, p.Confirm = w.expiry(), w.flag("confirm")
		if p.Expires = p.Expiry != 0; w.flag("qos0") {
			p.QoS = 0
		}
		if stamp := w.text("expects"); stamp == "none" {
			p.Expects = new(ident.Stamp)
		} else if stamp != "" {
			p.Expects = new(ident.Stamp(w.epoch(stamp)))
		}
		if of := w.text("will-of"); of != "" {
			p.WillOf = new(w.epoch(of))
		}
		if name := w.text("producer"); name != "" {
			p.Numbering = &entry.Numbering{Producer: name, Number: ident.Number(w.option("number")), Follows: ident.Number(w.option("follows"))}
			p.AwaitsQuorum = true
		}
		e.Op, e.Version = p, ident.Version(w.number(version))
	case "connect":
		e.Op = w.connect()
	case "alive":
		c := w.connect()
		e.Op = &entry.StillConnected{Expiry: c.Expiry, Will: *c.Will, WillDelay: c.WillDelay}
	case "release":
		e.Op = &entry.Release{ID: ident.PacketID(w.option("id"))}
	case "loss-reported":
		e.Op = &entry.LossReported{Lost: w.option("lost")}
	case "noop":
		e.Op = new(entry.Noop)
	case "missing":
		e = entry.Entry{Op: new(entry.Missing)}
	case "evict":
		e.Op = &entry.Evict{Holder: w.epoch(w.next())}
	case "subscribe":
		filter := entry.Filter{Pattern: w.next(), QoS: ident.QoS(w.option("qos")), RetainHandling: entry.SendNoRetained}
		filter.Ordered, filter.Meta, filter.Replay = w.flag("ordered"), w.flag("meta"), w.replay()
		if filter.WantsPastLosses = w.flag("past-losses"); w.flag("retained") {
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
		e.Op = &entry.Disconnect{
			Expiry: w.expiry(), DropWill: w.flag("drop-will"), Withdrawn: w.flag("withdrawn"), RetiresProducer: w.flag("retires"), Progress: w.progress(),
		}
	default:
		t.Fatalf("unknown entry %q", verb)
	}
	return e
}
