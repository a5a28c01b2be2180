package store_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// Few of each, so that they meet often. Some names start with others, as keys then do.
var (
	randomClients  = []string{"x", "xx", "y"}
	randomGroups   = []string{"$share/g/t", "$share/g/t/#"}
	randomPatterns = slices.Concat(randomGroups, []string{"t"})
	randomExpiries = rapid.SampledFrom([]entry.Expiry{30, 0, 2, entry.Never})
)

// randomCommands draws commands of every kind, most of which apply and some of which are stale.
type randomCommands struct {
	t       *rapid.T
	f       *fixture
	origins []ident.Origin
	next    map[ident.Origin]ident.Seq
	version ident.Version
	// epochs are each client's connections, newest first.
	epochs map[string][]ident.Epoch
	stays  map[ident.Epoch]bool
}

func (c *randomCommands) upTo(n int, label string) int { return rapid.IntRange(0, n).Draw(c.t, label) }
func (c *randomCommands) maybe(label string) bool      { return rapid.Bool().Draw(c.t, label) }
func (c *randomCommands) seldom(label string) bool     { return c.upTo(9, label) == 7 }

func (c *randomCommands) command() entry.Command {
	i := c.upTo(len(c.origins)-1, "origin")
	switch origin := c.origins[i]; c.upTo(24, "command") {
	case 10, 11, 12, 13:
		return entry.Tick{}
	case 14:
		return entry.DeclareLost{Origin: origin}
	case 15:
		c.origins[i].Incarnation += 0x100
		return entry.Seal{Origin: origin, DelaysDisconnects: c.maybe("delays disconnects")}
	}
	client := rapid.SampledFrom(randomClients).Draw(c.t, "client")
	session := c.f.session(client)
	if len(c.epochs[client]) == 0 || !session.Connected && !c.seldom("late") && (!session.SurvivesCutOff || c.maybe("gives up")) || c.seldom("takeover") {
		return c.connect(c.origins[i], client, session.Epoch)
	}
	epoch := c.epochs[client][0]
	if c.seldom("superseded") {
		epoch = rapid.SampledFrom(c.epochs[client]).Draw(c.t, "epoch")
	}
	return c.ship(client, epoch, c.op(epoch))
}

func (c *randomCommands) connect(origin ident.Origin, client string, previous ident.Epoch) entry.Command {
	op := &entry.Connect{Previous: previous, Clean: c.seldom("clean"), Expiry: randomExpiries.Draw(c.t, "expiry")}
	if op.SurvivesCutOff, op.AcceptedOnIsland = c.maybe("survives cut-off"), c.seldom("on island"); op.AcceptedOnIsland {
		op.Previous = ident.Epoch{}
	}
	epoch := ident.Epoch{Version: c.version + 1, Origin: origin.Incarnation}
	if c.maybe("will") {
		op.Will = &entry.Publish{Topic: "will/" + showEpoch(epoch), Payload: []byte("offline")}
		op.WillDelay = randomExpiries.Draw(c.t, "delay")
	}
	c.epochs[client], c.stays[epoch] = slices.Insert(c.epochs[client], 0, epoch), op.SurvivesCutOff
	return c.ship(client, epoch, op, c.subscribe())
}

func (c *randomCommands) ship(client string, epoch ident.Epoch, ops ...entry.Op) entry.Command {
	origin := ident.Origin{Node: "n", Incarnation: epoch.Origin}
	b := entry.Batch{Origin: origin, First: c.next[origin] + 1}
	for _, op := range ops {
		c.version++
		b.Add(entry.Entry{Version: c.version, Client: client, Epoch: epoch, Op: op}.Append(nil))
	}
	c.next[origin] = b.Last()
	return b
}

func (c *randomCommands) pattern() string {
	return rapid.SampledFrom(randomPatterns).Draw(c.t, "pattern")
}

func (c *randomCommands) subscribe() entry.Op {
	return &entry.Subscribe{Filters: []entry.Filter{{Pattern: c.pattern(), QoS: 2, Ordered: c.seldom("ordered")}}}
}

func (c *randomCommands) op(epoch ident.Epoch) entry.Op {
	id := ident.PacketID(1 + c.upTo(2, "id"))
	switch c.upTo(11, "op") {
	case 0, 1:
		return c.progress(epoch)
	case 2:
		return &entry.Disconnect{Expiry: randomExpiries.Draw(c.t, "expiry"), DropWill: c.seldom("leave"), Progress: c.progress(epoch)}
	case 3:
		return &entry.Unsubscribe{Patterns: []string{c.pattern()}}
	case 4:
		return c.subscribe()
	case 5:
		return &entry.Release{ID: id}
	case 6:
		return &entry.Evict{Holder: epoch}
	case 7:
		return &entry.Progress{Island: &entry.Island{Rebases: c.stays[epoch]}}
	case 8:
		return &entry.Progress{Rejoins: true}
	case 9:
		return &entry.Publish{Topic: "island's will", WillOf: &epoch}
	}
	return &entry.Publish{Topic: "t", QoS: 2, ID: id, AwaitsQuorum: true, Retain: c.maybe("retain"), Payload: []byte("x")}
}

func (c *randomCommands) progress(epoch ident.Epoch) *entry.Progress {
	head := c.f.Head().Position
	point := entry.GroupProgress{Pattern: c.pattern(), Stalled: c.seldom("stalled")}
	if g := stored(c.f, schema.GetGroup, point.Pattern); g != nil {
		for _, lane := range g.Lanes[rapid.SampledFrom([]int{0, 50, 255}).Draw(c.t, "first lane"):] {
			if lane.Holder == epoch {
				point.Lanes = append(point.Lanes, entry.LaneProgress{
					Lane: lane.Number, Grant: lane.Grant, Cursor: head, Bound: []ident.PacketID{1}, Released: lane.Deadline != 0,
				})
			}
		}
	}
	return &entry.Progress{Cursor: head, Inflight: []entry.Inflight{{ID: 1, Position: head}}, Groups: []entry.GroupProgress{point}}
}

func TestRandomCommandsLeaveNothingBehindAndDoNotDependOnRestarts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		steady, interrupted := fresh(t), fresh(t)
		upgradeMostly(t, steady, interrupted)
		c := &randomCommands{
			t: t, f: steady, origins: []ident.Origin{{Node: "n", Incarnation: 1}, {Node: "n", Incarnation: 2}},
			next: map[ident.Origin]ident.Seq{}, epochs: map[string][]ident.Epoch{}, stays: map[ident.Epoch]bool{},
		}
		commit := func(after ident.CommitTime, commands ...entry.Command) {
			steady.now += after
			interrupted.now = steady.now
			same(t, "events", steady.commit(commands...), interrupted.commit(commands...))
			interrupted.checkTables(randomClients, randomGroups)
		}
		for range 5 + c.upTo(40, "commits") {
			commands := make([]entry.Command, 1+c.upTo(3, "commands"))
			for i := range commands {
				commands[i] = c.command()
			}
			if c.seldom("out of order") {
				slices.Reverse(commands)
			}
			commit(rapid.SampledFrom([]ident.CommitTime{1, 1000, 6000}).Draw(t, "pause"), commands...)
			if c.upTo(4, "interrupt") == 2 {
				rapid.SampledFrom(interruptions).Draw(t, "interruption").do(interrupted)
			}
		}
		same(t, "digest", steady.digest(), interrupted.digest())

		for _, o := range steady.Origins() {
			commit(1, entry.Seal{Origin: o.Origin})
		}
		commit(30_000, entry.Tick{})
		for _, client := range randomClients { // for those that never expire
			epoch := ident.Epoch{Version: c.version + 1, Origin: a1.Incarnation}
			commit(1, c.ship(client, epoch, &entry.Connect{Previous: steady.session(client).Epoch, Clean: true}, &entry.Disconnect{}))
		}
		commit(1, entry.Tick{})
		same(t, "keys", nil, steady.sessionKeys())
		same(t, "time of the next tick", 0, steady.Due())
		same(t, "digest", steady.digest(), interrupted.digest())
		for _, m := range steady.log {
			if m.Stamp.Origin == ident.Cluster {
				same(t, "number of wills on "+m.Topic, 1, len(steady.history(m.Topic)))
			}
		}
	})
}
