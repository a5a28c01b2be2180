package store_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store"
)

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
		case state.Dropped:
			lines = append(lines, fmt.Sprintf("%s lost %d", e.Owner.Name, e.Count))
		case state.Written:
			if lines = append(lines, showEpoch(e.Epoch)+" conflicts"); e.Message != nil {
				lines[len(lines)-1] = fmt.Sprintf("%s wrote %d", showEpoch(e.Epoch), e.Message.Position)
			}
		case state.WillDue:
			lines = append(lines, fmt.Sprintf("will %s of %s is due", e.Will.Payload, showEpoch(*e.Will.WillOf)))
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

func (f *fixture) showRecord(r store.Record) string {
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
	return showFields(fmt.Sprintf("%x", uint64(o.Incarnation)), "applied", o.AppliedThrough, "held", showRanges(o.Held), "gaps", showRanges(o.Gaps()),
		"sealed", o.Sealed, "declared-lost", o.DeclaredLost, "lost", showRanges(o.Lost), "duplicates", o.Duplicates, "refused", o.Refused)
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
	inflight := showEach(s.Inflight, func(f entry.Inflight) string {
		return fmt.Sprint(f.Position, map[entry.Awaited]string{entry.Pubrec: ":pubrec", entry.Pubcomp: ":pubcomp"}[f.Awaits])
	})
	return showFields(showEpoch(s.Epoch), "connected", s.Connected, "first-epoch", showEpoch(s.FirstEpoch), "will", s.Will.Armed,
		"expiry", s.Expiry, "left", s.DisconnectedAt, "cursor", s.Cursor, "inflight", strings.Join(inflight, ","),
		"had", uint64(s.ServedAhead.Through), "passed", s.ServedAhead.QoS01Through, "until", s.ServedAhead.Until,
		"unpositioned", showList(showEach(s.ServedAhead.Unpositioned, func(e entry.Unpositioned) string { return fmt.Sprint(uint64(e.Version)) })))
}

func showProducer(p state.Producer) string {
	if p.Epoch.IsZero() {
		return "none"
	}
	return showFields(showEpoch(p.Epoch), "client", p.Client, "instance", p.Instance, "connected", p.Connected, "left", p.DisconnectedAt,
		"last", p.Written.Number, "by", p.Written.Instance)
}

func showSubscriptions(subscriptions []state.Subscription) string {
	return strings.Join(showEach(subscriptions, func(s state.Subscription) string {
		line := showFields(s.Pattern, "qos", s.QoS, "start", s.Start)
		if s.Scan.Pending {
			line = showFields(line, "scanning", true, "at", s.Scan.At, "after", s.Scan.After,
				"hash", s.Scan.RequestHash, "values", s.Scan.Token.Values, "from", s.Scan.Token.After, "since", s.Scan.Since)
		}
		return " [" + line + "]"
	}), "")
}

func showChange(change state.Change) string {
	switch c := change.(type) {
	case state.Connected:
		return showFields("connected", "resumed", c.Resumed, "cursor", c.Session.Cursor, "unreleased", showList(c.Unreleased),
			"trimmed", c.Trimmed, "lost", c.Session.CarriedOver.Lost, "last", c.Written.Number, "by", c.Written.Instance) +
			showSubscriptions(c.Subscriptions)
	case state.Ended:
		return map[state.EndCause]string{state.Disconnected: "left", state.TakenOver: "taken over", state.OriginLost: "lost", state.Deleted: "deleted"}[c.Cause]
	case state.Evicted:
		return "evicted"
	case state.ProducerReplaced:
		return "producer-replaced"
	case state.PublishLost:
		return "publish-lost"
	case state.ProgressApplied:
		return "progress-applied"
	case state.Granted:
		line := showFields("holds "+c.Pattern, "gained", c.Gained, "ordered", c.Routing.Ordered, "after", c.Routing.After)
		return strings.Join(append([]string{line}, showLanes(c.Lanes, false)...), " ")
	case state.Subscribed:
		refusals := showEach(c.Refused, func(r state.Refusal) string { return fmt.Sprintf(" [%d refused: %s]", r.Filter, r.Cause) })
		return "subscribed" + showSubscriptions(c.Subscriptions) + strings.Join(refusals, "")
	case state.LanesRevoked:
		return "lanes-revoked"
	case state.NeedsQuorum:
		return "needs a quorum"
	case state.BacklogDropped:
		return "backlog-dropped"
	case state.Unsubscribed:
		return "unsubscribed " + strings.Join(c.Patterns, " ")
	case state.StaleConnect:
		return "stale-connect"
	}
	return fmt.Sprintf("%#v", change)
}

func showList[T any](items []T) string {
	return strings.Join(showEach(items, func(item T) string { return fmt.Sprint(item) }), ",")
}

func showCounts(counts map[string]int) []string {
	if len(counts) == 0 {
		return []string{"none"}
	}
	fields := showEach(slices.Sorted(maps.Keys(counts)), func(name string) string { return fmt.Sprint(name, "=", counts[name]) })
	return []string{strings.Join(fields, " ")}
}

// showLanes joins neighbours that differ only in their number.
func showLanes(lanes []state.Lane, withHolder bool) (runs []string) {
	terms := func(l state.Lane) string {
		if !withHolder {
			l.Holder = ident.Epoch{}
		}
		return showFields("", "holder", showEpoch(l.Holder), "grant", l.Grant, "deadline", l.Deadline,
			"cursor", l.Cursor, "pending", showList(l.Pending), "since", l.QoS0After)
	}
	for len(lanes) > 0 {
		first, n := lanes[0], 1
		for n < len(lanes) && int(lanes[n].Number) == int(first.Number)+n && terms(lanes[n]) == terms(first) {
			n++
		}
		numbers := state.Ranges{{First: ident.Seq(first.Number), Last: ident.Seq(lanes[n-1].Number)}}
		runs, lanes = append(runs, "["+showRanges(numbers)+terms(first)+"]"), lanes[n:]
	}
	return runs
}

func showGroup(g *state.Group, members []state.Member) []string {
	lines := showEach(members, func(m state.Member) string {
		return showFields("member "+showEpoch(m.Epoch), "stalled", m.Stalled, "leaving", m.Leaving)
	})
	if g == nil {
		return append(lines, "none")
	}
	line := showFields(fmt.Sprint("subscribers=", g.Subscribers), "ordered", g.Routing.Ordered, "after", g.Routing.After)
	return slices.Concat([]string{line}, lines, showLanes(g.Lanes[:], true))
}
