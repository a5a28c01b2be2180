package store_test

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
)

// connection makes the entries of one client's connection.
func connection(client string, epoch ident.Version) func(entry.Op) entry.Entry {
	return func(op entry.Op) entry.Entry {
		return entry.Entry{Version: epoch, Client: client, Epoch: ident.Epoch{Version: epoch}, Op: op}
	}
}

// workload has every command and entry, and touches every table. Between its
// commits it leaves entries held, wills waiting and lanes stopping.
func workload() []entry.Command {
	const jobs = "$share/g/u"
	var (
		device, worker, back = connection("device", 50), connection("worker", 210), connection("device", 300)
		large                = strings.Repeat("spans blocks ", 700)
		will                 = &entry.Publish{Topic: "status", QoS: 1, Retain: true, Expires: true, Expiry: 30, Payload: []byte("offline")}
		workerEpoch          = ident.Epoch{Version: 210, Origin: a2.Incarnation}
	)
	exactlyOnce := func(id ident.PacketID) *entry.Publish {
		return &entry.Publish{Topic: "u", QoS: 2, ID: id, AwaitsQuorum: true, Properties: []byte{1, 1}, Payload: []byte("once")}
	}
	progress := &entry.Progress{
		Cursor: 2, LastID: 7,
		Inflight: []entry.Inflight{{ID: 7, Position: 2, Awaits: entry.Pubrec, Subscriptions: []entry.SubscriptionID{9}}},
		Scans:    []entry.ScanProgress{{Pattern: "#", Scan: entry.Scan{SubscribeVersion: 50, At: 2, After: "t", Pending: true}}},
		Groups: []entry.GroupProgress{{Pattern: jobs, Lanes: []entry.LaneProgress{
			{Lane: 3, Grant: 2, Cursor: 3, Pending: []ident.Position{3}, Bound: []ident.PacketID{7}},
		}}},
	}
	handOver := &entry.Progress{Groups: []entry.GroupProgress{{Pattern: jobs, Stalled: true, Lanes: []entry.LaneProgress{
		{Lane: 0, Grant: 2, Cursor: 5, Released: true},
	}}}}
	return slices.Concat([]entry.Command{
		batch(a1, 1, put("t", "one", 100), publish("u", large, 101)),
		batch(b1, 1, device(&entry.Connect{User: "owner", Expiry: 60, Will: will, WillDelay: 1}),
			device(&entry.Subscribe{Filters: []entry.Filter{{Pattern: "#", ID: 9}, {Pattern: jobs, QoS: 2}}})),
		batch(a1, 4, put("t", "held", 104)),
		batch(b1, 3, put("t", "late", 60), device(progress), device(exactlyOnce(1)), device(exactlyOnce(2))),
		batch(a1, 2, publish("u", large, 101), put("u", "", 103)),
		batch(a2, 1, worker(&entry.Connect{Expiry: 2, Will: will}),
			worker(&entry.Subscribe{Filters: []entry.Filter{{Pattern: jobs, QoS: 1, Ordered: true}}})),
		batch(b1, 7, device(exactlyOnce(1)), device(&entry.Release{ID: 1}), device(handOver)),
		batch(b1, 11, put("v", large, 70)),
		entry.Seal{Origin: b1},
		entry.Tick{},
		batch(a1, 5, back(&entry.Connect{Previous: ident.Epoch{Version: 50, Origin: b1.Incarnation}, Expiry: entry.Never, Will: will}),
			connection("worker", 310)(&entry.Evict{Holder: workerEpoch})),
		batch(a2, 3, worker(&entry.Unsubscribe{Patterns: []string{jobs}})),
		entry.DeclareLost{Origin: a2},
		entry.Barrier{},
		entry.Tick{},
		batch(a1, 7, back(&entry.Disconnect{Expiry: 90, DropWill: true, Progress: &entry.Progress{Cursor: 9}}), publish("t", "last", 400)),
	}, retentionWorkload(jobs), islandWorkload(jobs), producerWorkload(jobs), operatorWorkload(jobs))
}

// retentionWorkload goes on where the device sleeps at position 9 of 11, with a group of its own.
func retentionWorkload(jobs string) []entry.Command {
	var (
		device   = connection("device", 500)
		gone     = entry.CutPoint{Position: 13, Time: 17_000, Size: 20_000, Version: 402}
		replays  = entry.Filter{Pattern: "w", Meta: true, SkipLate: true, Replay: &entry.Replay{RequestHash: 1, Last: 2}}
		fleeting = &entry.Publish{Topic: "w", QoS: 1, Retain: true, Confirm: true, Expects: new(ident.Stamp), Expires: true, Expiry: 5, Payload: []byte("w")}
	)
	return []entry.Command{
		batch(a1, 9, entry.Entry{Version: 401, Op: fleeting}, publish("u", "job", 402), publish("t", "kept", 403), entry.Entry{Version: 404, Op: new(entry.Noop)}),
		entry.Floor{To: gone},
		entry.Sweep{ID: 1, Values: []ident.Position{10, 12}, Owed: []entry.OwedMessages{{Owner: entry.Owner{Name: "device"}, Through: 13, Keep: []ident.Position{12}, Lost: 2}}},
		entry.Sweep{Follows: 1, ID: 2, Trimmed: gone, Horizon: 300, Owed: []entry.OwedMessages{
			{Owner: entry.Owner{IsGroup: true, Name: jobs}, Through: 13, Keep: []ident.Position{13}, Lost: 1},
		}},
		batch(a1, 13, device(&entry.Connect{Previous: ident.Epoch{Version: 300, Origin: a1.Incarnation}, Expiry: 60}),
			device(&entry.LossReported{Lost: 1}), device(&entry.Subscribe{Filters: []entry.Filter{replays}})),
		entry.Tick{},
		batch(a1, 16, device(&entry.Progress{Cursor: 14, ReplayTruncated: true, Inflight: []entry.Inflight{{ID: 1, Position: 10, Meta: &entry.Meta{Replayed: true}}}})),
	}
}

// islandWorkload is what node c ships of a cut at position 12, and of a restart during it.
func islandWorkload(jobs string) []entry.Command {
	var (
		c1, c2        = ident.Origin{Node: "c", Incarnation: 0xc1}, ident.Origin{Node: "c", Incarnation: 0xc2}
		panel, sensor = connection("panel", 600), connection("sensor", 610)
		back          = connection("panel", 700)
		will          = entry.Publish{Topic: "status", QoS: 1, Retain: true, Payload: []byte("gone")}
		logged        = will
		had           = token.ServedByIsland{Site: ident.SiteOf("c"), Through: 620}
		early         = entry.Unpositioned{Version: 620, Inflight: entry.Inflight{ID: 1, Meta: &entry.Meta{Token: token.Token{After: 12, ServedByIsland: had}}}}
		served        = entry.ServedAhead{ServedByIsland: had, QoS01Through: 12, Unpositioned: []entry.Unpositioned{early}}
		subscribe     = &entry.Subscribe{Filters: []entry.Filter{{Pattern: "#", QoS: 1}, {Pattern: jobs, QoS: 1}}}
	)
	logged.WillOf = &ident.Epoch{Version: 610, Origin: c1.Incarnation}
	return []entry.Command{
		batch(c1, 1, panel(&entry.Connect{SurvivesCutOff: true, Expiry: 60}), panel(subscribe), sensor(&entry.Connect{SurvivesCutOff: true, Expiry: 60, Will: &will})),
		entry.DeclareLost{Origin: c1},
		batch(c1, 4, publish("t", "island", 620), entry.Entry{Op: new(entry.Missing)}, sensor(subscribe),
			panel(&entry.Progress{Cursor: 11, LastID: 1, ServedAhead: served, Island: &entry.Island{Base: 12, Rebases: true}})),
		batch(c1, 8, sensor(&entry.StillConnected{Expiry: 60, Will: will})),
		entry.Seal{Origin: c1, Last: 9, DelaysDisconnects: true},
		batch(c2, 1, connection("sensor", 690)(&logged), back(&entry.Connect{AcceptedOnIsland: true, SurvivesCutOff: true, Expiry: 60}), back(subscribe)),
		batch(c2, 4, back(&entry.Progress{Cursor: 14, ServedAhead: served, Rejoins: true})),
	}
}

// producerWorkload leaves one producer connected, one idle and one retired.
func producerWorkload(jobs string) []entry.Command {
	var (
		d1                   = ident.Origin{Node: "d", Incarnation: 0xd1}
		first, second, third = connection("first", 800), connection("second", 810), connection("third", 820)
		firstEpoch           = ident.Epoch{Version: 800, Origin: d1.Incarnation}
	)
	produce := func(name, instance string, previous ident.Epoch) *entry.Connect {
		return &entry.Connect{User: "owner", Expiry: 60, Producer: &entry.ProducerConnect{Name: name, Instance: instance, Previous: previous}}
	}
	write := func(number, follows ident.Number) *entry.Publish {
		return &entry.Publish{Topic: "t", QoS: 1, AwaitsQuorum: true, Numbering: &entry.Numbering{Producer: "p", Number: number, Follows: follows}}
	}
	return []entry.Command{
		batch(d1, 1, first(produce("p", "one", ident.Epoch{})), first(write(3, 0)), first(write(3, 3))),
		batch(d1, 4, second(produce("p", "two", firstEpoch)), first(write(4, 3)), second(write(9, 8))),
		batch(d1, 7, third(produce("idle", "one", ident.Epoch{})), third(&entry.Subscribe{Filters: []entry.Filter{{Pattern: jobs, WantsPastLosses: true}}})),
		batch(d1, 9, third(&entry.Disconnect{}), connection("fourth", 830)(produce("retired", "one", ident.Epoch{}))),
		batch(d1, 11, connection("fourth", 830)(&entry.Disconnect{RetiresProducer: true})),
	}
}

// operatorWorkload deletes one of two sessions, and leaves the other with the reason why it left.
func operatorWorkload(jobs string) []entry.Command {
	var (
		e1            = ident.Origin{Node: "e", Incarnation: 0xe1}
		doomed, quiet = connection("doomed", 900), connection("quiet", 910)
		will          = &entry.Publish{Topic: "status", QoS: 1, Payload: []byte("deleted")}
	)
	return []entry.Command{
		batch(e1, 1, doomed(&entry.Connect{Expiry: 60, Will: will, WillDelay: 30}), doomed(&entry.Subscribe{Filters: []entry.Filter{{Pattern: jobs}}}),
			quiet(&entry.Connect{Expiry: 60}), quiet(&entry.Disconnect{Expiry: 60, Reason: entry.TimedOut})),
		entry.Delete{Client: "doomed", FirstEpoch: ident.Epoch{Version: 900, Origin: e1.Incarnation}},
	}
}

// workloadOfLevel2 runs the workload after a jump of the clocks and some downtime.
func workloadOfLevel2() []entry.Command {
	delayed, will := connection("delayed", 1), &entry.Publish{Topic: "dropped"}
	large, many := connection("large", 2), new(entry.Subscribe)
	for i := range ruleset.SubscriptionsPerResume + 1 {
		many.Filters = append(many.Filters, entry.Filter{Pattern: fmt.Sprint("many/", i)})
	}
	return append([]entry.Command{
		entry.Upgrade{To: 2}, entry.Skip{From: 1500}, entry.Skip{Downtime: true},
		batch(ident.Origin{Node: "w", Incarnation: 0x77}, 1, delayed(&entry.Connect{Expiry: 60, Will: will, WillDelay: 60}),
			delayed(&entry.Disconnect{Expiry: 60}), delayed(&entry.DropWill{Of: ident.Epoch{Version: 1, Origin: 0x77}})),
		batch(ident.Origin{Node: "w", Incarnation: 0x77}, 4, piece(4, "whole", 0, 2), piece(4, "whole", 2, 5)),
		batch(ident.Origin{Node: "w", Incarnation: 0x77}, 6, assemble(4, 2), assemble(4, 3), piece(8, "half", 0, 2)),
		batch(ident.Origin{Node: "x", Incarnation: 0x78}, 1, large(&entry.Connect{}), large(many)),
		batch(ident.Origin{Node: "x", Incarnation: 0x78}, 3, large(&entry.Disconnect{})),
	}, workload()...)
}

// passTime gives a skip a minute to skip.
func (f *fixture) passTime(command entry.Command) {
	if _, isSkip := command.(entry.Skip); isSkip {
		f.skipped += 60_000
	}
}

// reference applies the workload, and gives the digest at each index.
func reference(t *testing.T) (f *fixture, digests []state.Digest) { return digestsOf(t, workload()) }

func digestsOf(t *testing.T, commands []entry.Command) (f *fixture, digests []state.Digest) {
	f = fresh(t)
	digests = append(digests, f.digest())
	for _, command := range commands {
		f.passTime(command)
		f.commit(command)
		digests = append(digests, f.digest())
	}
	return f, digests
}

// Nodes of different releases compare digests and read each other's snapshots.
// If this fails, the layout or a rule has changed, which takes a new schema.Format
// or rules level. Every commit's digest counts, since most keys do not last.
func TestLayoutAndRulesAreThoseOfEachLevel(t *testing.T) {
	for level, c := range map[ident.RulesLevel]struct {
		workload []entry.Command
		want     string
	}{
		1: {workload(), "c7f9fc66e1ff5f89cbccdb2f7517b4337d383681ef04cd16976d8e82e8de522c"},
		2: {workloadOfLevel2(), "9638da7310cd0082973995be8ab01bc11a701b0a0b8b32071ac7dd7ab98c0671"},
	} {
		_, digests := digestsOf(t, c.workload)
		all := sha256.New()
		for _, digest := range digests {
			all.Write(digest.Sum[:])
		}
		if got := fmt.Sprintf("%x", all.Sum(nil)); got != c.want {
			t.Errorf("the digests of level %d hash to %s", level, got)
		}
	}
}

func TestWorkloadLeavesNoTableEntryOrCommandUnpinned(t *testing.T) {
	f := fresh(t)
	tables, commands, entries := map[string]int{}, map[byte]bool{}, map[byte]bool{}
	for _, command := range workloadOfLevel2() {
		f.passTime(command)
		f.commit(command)
		f.flush() // the index is written behind
		maps.Copy(tables, stored(f, countKeys, nil))
		commands[command.Append(nil)[0]] = true
		if b, ok := command.(entry.Batch); ok {
			for _, encoded := range b.Entries() {
				entries[encoded[0]] = true
			}
		}
	}
	want := slices.AppendSeq(slices.Collect(maps.Values(sessionTables)), maps.Values(otherTables))
	same(t, "tables", slices.Sorted(slices.Values(want)), slices.Sorted(maps.Keys(tables)))

	// Kinds are numbered from 1, so the workload has all if the next one is unknown.
	_, err := entry.DecodeCommand([]byte{byte(len(commands) + 1)})
	failsWith(t, "the next command", err, "unknown command kind")
	_, err = entry.Decode([]byte{byte(len(entries) + 1)}, a1.Incarnation)
	failsWith(t, "the next entry", err, "unknown entry kind")
}
