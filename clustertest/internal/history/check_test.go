package history

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

// ackAround has n2 acknowledge a message that is not in the log.
func ackAround(publisher int, connected, at Time) func(*History) {
	return func(h *History) {
		p := h.Publishers[publisher]
		p.Acks = append(p.Acks, Ack{ID: id(p.Name, p.Sent-1, 0), Node: "n2", Connected: connected, At: at})
	}
}

func will(conn int32) func(*History) {
	return func(h *History) { h.Wills = append(h.Wills, id("device", conn, 0)) }
}

func deathWithoutWill(returns bool, began Time) func(*History) {
	return func(h *History) {
		h.WillConnections = append(h.WillConnections, WillConnection{Will: id("other", 0, 0), Node: "n2", Accepted: true, Reconnects: returns, Began: began, Ended: began + s})
	}
}

func shownAt(at Time) func(*History) {
	return func(h *History) {
		sub := h.Subscribers[atQoS1]
		sub.Deliveries = append(sub.Deliveries, Delivery{ID: id("plain", 3, 2), Connection: 1, QoS: 1, At: at})
	}
}

const allowed Rule = ""

// Each change to the clean history breaks just the rule that is named for each mode.
var changes = map[string]struct {
	quorum, local Rule
	change        func(*History)
}{
	"none": {allowed, allowed, func(*History) {}},

	"an acknowledged message is lost":            {Kept, Kept, func(h *History) { relog(h, 0, 1, 2, 4, 5) }},
	"only the unanswered copy is logged":         {Kept, Kept, func(h *History) { relog(h, 0, 1, 3, 4, 5) }},
	"a QoS 2 message is lost":                    {Kept, Kept, func(h *History) { relog(h, 0, 1, 2, 3, 5) }},
	"an unanswered publish is lost":              {allowed, allowed, func(h *History) { relog(h, 0, 2, 3, 4, 5) }},
	"lost with a wiped disk":                     {Kept, allowed, ackAround(plain, 25*s, 30*s)},
	"lost, though shipped before the wipe":       {Kept, Kept, ackAround(plain, 25*s, 29*s)},
	"lost after the wipe":                        {Kept, Kept, ackAround(plain, 32*s, 33*s)},
	"lost in a cut":                              {Kept, Kept, ackAround(plain, 11*s, 12*s)},
	"QoS 2 is lost with a wiped disk":            {Kept, Kept, ackAround(exact, 25*s, 30*s)},
	"one copy is logged twice":                   {LoggedOnce, LoggedOnce, func(h *History) { relog(h, 0, 1, 2, 3, 3, 4, 5) }},
	"QoS 2 or a number is logged twice":          {LoggedOnce, LoggedOnce, func(h *History) { relog(h, 0, 1, 2, 3, 4, 5, 4) }},
	"a connection's messages are swapped":        {LoggedInOrder, LoggedInOrder, func(h *History) { relog(h, 1, 0, 2, 3, 4, 5) }},
	"QoS 2 is swapped across nodes":              {LoggedInOrder, LoggedInOrder, func(h *History) { relog(h, 0, 1, 2, 3, 5, 4) }},
	"a client overtakes itself on another node":  {LoggedInOrder, allowed, func(h *History) { relog(h, 2, 3, 0, 1, 4, 5) }},
	"a client overtakes itself on the same node": {LoggedInOrder, LoggedInOrder, func(h *History) { relog(h, 2, 3, 0, 1, 4, 5); h.Publishers[plain].Acks[0].Node = "n2" }},
	"the log has a message that was not sent":    {NotInvented, NotInvented, func(h *History) { h.Publishers[plain].Sent = 2 }},
	"a large payload is cut short": {NotInvented, NotInvented, func(h *History) {
		id := ID{Sender: LargeSender + "one"}
		payload := id.Payload()
		h.Publishers = append(h.Publishers, &Publisher{Name: id.Sender, Occasional: true, Sent: 1, Acks: []Ack{{ID: id}}})
		h.Log = append(h.Log, Entry{ID: ParseID(payload)}, Entry{ID: ParseID(payload[:len(payload)-1])})
	}},
	"the log has a garbled payload":                 {NotInvented, NotInvented, func(h *History) { h.Log = append(h.Log, Entry{ID: ParseID("plain 1 2x")}) }},
	"a delivery is not in the log":                  {NotInvented, NotInvented, shownAt(25 * s)},
	"a delivery went with a wiped disk":             {NotInvented, allowed, shownAt(30 * s)},
	"a delivery does not match the filter":          {NotInvented, NotInvented, func(h *History) { deliver(h, atQoS1, id("writer", 0, 1), 1, 1) }},
	"a subscriber misses a message":                 {Delivered, Delivered, func(h *History) { h.Subscribers[atQoS1].Deliveries = h.Subscribers[atQoS1].Deliveries[1:] }},
	"a group misses a message":                      {Delivered, Delivered, func(h *History) { h.Subscribers[memberB].Deliveries = h.Subscribers[memberB].Deliveries[1:] }},
	"QoS 2 comes again after a resume":              {DeliveredOnce, DeliveredOnce, func(h *History) { deliver(h, atQoS2, id("exact", 0, 0), 2, 2) }},
	"QoS 2 comes again at QoS 1":                    {DeliveredOnce, DeliveredOnce, func(h *History) { deliver(h, atQoS2, id("exact", 0, 0), 2, 1) }},
	"QoS 2 goes to two members":                     {DeliveredOnce, DeliveredOnce, func(h *History) { deliver(h, memberB, id("exact", 0, 0), 2, 2) }},
	"QoS 1 goes to two members":                     {allowed, allowed, func(h *History) { deliver(h, memberB, id("plain", 0, 1), 1, 1) }},
	"QoS 1 comes again after a resume":              {allowed, allowed, func(h *History) { deliver(h, atQoS1, id("exact", 0, 0), 2, 1) }},
	"QoS 1 comes again on one connection":           {NoRepeatOnConnection, NoRepeatOnConnection, func(h *History) { deliver(h, atQoS1, id("plain", 0, 1), 1, 1) }},
	"a connection's messages are heard swapped":     {InOrder, InOrder, func(h *History) { swap(h.Subscribers[atQoS1].Deliveries, 0, 1) }},
	"QoS 2 is heard swapped":                        {InOrder, InOrder, func(h *History) { swap(h.Subscribers[atQoS2].Deliveries, 4, 5) }},
	"two publishers are heard out of log order":     {InOrder, allowed, func(h *History) { swap(h.Subscribers[atQoS1].Deliveries, 3, 4) }},
	"a record goes back":                            {NeverBack, NeverBack, func(h *History) { h.Readings = append(h.Readings, reading(h, "n1", 8)) }},
	"a record vanishes":                             {NeverBack, NeverBack, func(h *History) { h.Readings = append(h.Readings, h.Readings[0]) }},
	"a new process has an older record":             {allowed, allowed, func(h *History) { h.Readings = append(h.Readings, h.Readings[1]); h.Readings[8].Run++ }},
	"a value has another write's version":           {NotInvented, NotInvented, func(h *History) { h.Readings[2].Value = id("writer", 2, 1) }},
	"a value was never logged":                      {NotInvented, NotInvented, func(h *History) { h.Readings[2].Value = id("writer", 7, 1) }},
	"a late write is the final value":               {NewestWins, NewestWins, func(h *History) { h.Readings[7].Value, h.Readings[7].Version = h.Log[8].ID, h.Log[8].Version }},
	"a node has no final value":                     {NewestWins, NewestWins, func(h *History) { h.Readings = h.Readings[:7] }},
	"a late write keeps its RETAIN":                 {NewestWins, NewestWins, func(h *History) { h.Log[8].Retained = true }},
	"a timely write loses its RETAIN":               {NewestWins, NewestWins, func(h *History) { h.Log[7].Retained = false }},
	"a late message is not marked":                  {LateIsMarked, LateIsMarked, func(h *History) { h.Log[8].Late = false }},
	"a timely message is marked":                    {LateIsMarked, LateIsMarked, func(h *History) { h.Log[1].Late = true }},
	"a death has two wills":                         {OneWill, OneWill, will(died)},
	"a death has no will":                           {OneWill, OneWill, deathWithoutWill(false, 11*s)},
	"no will, and back on a whole cluster":          {OneWill, OneWill, deathWithoutWill(true, 2*s)},
	"no will, and back during a cut":                {OneWill, allowed, deathWithoutWill(true, 11*s)},
	"a will went with a wiped disk":                 {OneWill, allowed, deathWithoutWill(false, 30*s)},
	"a departure has a will":                        {NoWillAfterDisconnect, NoWillAfterDisconnect, will(left)},
	"a departure during a cut has a will":           {allowed, allowed, will(leftInTheCut)},
	"an unanswered connect has a will":              {allowed, allowed, will(unanswered)},
	"a will of no connection":                       {NotInvented, NotInvented, will(9)},
	"digests differ on the way":                     {Identical, Identical, func(h *History) { h.Digests[1].Index = 5 }},
	"digests differ at the end":                     {Identical, Identical, func(h *History) { h.Digests[3].Hash = "d" }},
	"a node ends behind":                            {Identical, Identical, func(h *History) { h.Digests[3].Index = 8 }},
	"a node gives no last digest":                   {Identical, Identical, func(h *History) { h.Digests = h.Digests[:3] }},
	"a client complains":                            {Served, Served, func(h *History) { h.ClientErrors = []string{"the session is gone"} }},
	"a publisher had no acknowledgement":            {Progress, Progress, func(h *History) { h.Publishers[exact].Acks = nil }},
	"a member got nothing":                          {Progress, Progress, func(h *History) { h.Subscribers = append(h.Subscribers, &Subscriber{Name: "c", Group: "group"}) }},
	"no device died":                                {Progress, Progress, func(h *History) { h.WillConnections, h.Wills = h.WillConnections[left:], nil }},
	"no departure is sure":                          {Progress, Progress, func(h *History) { h.WillConnections[left].Confirmed = 0 }},
	"a node's records were not read":                {Progress, Progress, func(h *History) { h.Readings = h.Readings[3:] }},
	"no write was late":                             {allowed, Progress, func(h *History) { h.Log = h.Log[:8] }},
	"a short run's work is all that a long one did": {Progress, Progress, func(h *History) { h.Length = time.Hour }},
}

func TestEachFaultyHistoryBreaksItsRuleAndNoOther(t *testing.T) {
	t.Parallel()
	for name, c := range changes {
		for local, rule := range map[bool]Rule{false: c.quorum, true: c.local} {
			h := clean(local)
			c.change(h)
			var want []Rule
			if rule != allowed {
				want = []Rule{rule}
			}
			if got := Check(h).Violations; !slices.Equal(slices.Collect(maps.Keys(got)), want) {
				t.Errorf("%s, with Local %t: got %v, want a breach of %q", name, local, got, want)
			}
		}
	}
}

func TestABreachCountsEveryViolationAndNamesTheFirst(t *testing.T) {
	t.Parallel()
	h := clean(false)
	for range 100 {
		ackAround(plain, s, 2*s)(h)
	}
	got := Check(h).Violations[Kept]
	if got.Count != 100 || len(got.Examples) != maxExamples || got.Examples[0] != `"plain 3 0" was acknowledged by n2 at 2.00s, and is not in the log` {
		t.Errorf("got %+v", got)
	}
}

func TestOwedCountsAGroupOnce(t *testing.T) {
	t.Parallel()
	h := clean(false)
	h.Log = append(h.Log, Entry{ID: id("plain", 3, 2), Topic: "data/t"})
	if got := h.Owed(); got != 3 {
		t.Errorf("%d deliveries are owed, want one each to two subscribers and a group", got)
	}
}

func TestPrintLetsAMessageBeFollowed(t *testing.T) {
	t.Parallel()
	var text strings.Builder
	if err := clean(false).Print(&text); err != nil {
		t.Fatal(err)
	}
	var got []string
	for line := range strings.Lines(text.String()) {
		if label, _, _ := strings.Cut(line, " #"); strings.Contains(line, "exact 1 0") {
			got = append(got, label)
		}
	}
	if want := []string{"ack", "delivery to qos1", "delivery to qos2", "delivery to b", "log"}; !slices.Equal(got, want) {
		t.Errorf("the message is in the lines %q, want %q", got, want)
	}
}
