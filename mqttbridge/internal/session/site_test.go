package session_test

import (
	"slices"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/storetest"
	"github.com/braidmq/braidmq/store"
)

var majority = ident.Origin{Node: "majority", Incarnation: storetest.Origin}

// site is a node that can be cut off, with its own replica. It stands in for package
// replication. The cluster's store is the majority's, and its first hub is the site's.
type site struct {
	*cluster
	replica *storetest.Store
	// behind are the commits that the replica has yet to get.
	behind [][]entry.Command
	// fork is nil unless the site is an island.
	fork *storetest.Fork

	origin ident.Origin
	// log has an entry or a seal in each command, from all of the site's runs. The majority
	// has shipped of them, the replica applied, and the fork fed.
	log                   []entry.Command
	shipped, applied, fed int
	seq                   ident.Seq
	// clock is both sides', so that whatever is shipped late is also older.
	clock ident.Version
}

func newSite(c *cluster) *site {
	return &site{cluster: c, replica: storetest.Open(c.t), origin: ident.Origin{Node: "site", Incarnation: 100}}
}

func (s *site) stamp() ident.Version {
	s.clock++
	return s.clock
}

func (s *site) append(e entry.Entry) {
	s.seq++
	e.Version = s.stamp()
	batch := entry.Batch{Origin: s.origin, First: s.seq}
	batch.Add(e.Append(nil))
	s.log = append(s.log, batch)
}

// appendElsewhere commits an entry of the majority's at once.
func (s *site) appendElsewhere(e entry.Entry) {
	e.Version = s.stamp()
	s.decide(s.store.Batch(majority, e))
}

func (s *site) decide(commands ...entry.Command) {
	s.hubs[1].Dispatch(s.apply(commands))
	if s.behind = append(s.behind, commands); s.fork == nil {
		s.catchUp()
	}
}

// catchUp has the replica follow the majority. On an island that is a link that flaps.
func (s *site) catchUp() {
	for _, commands := range s.behind {
		s.hubs[0].Dispatch(s.replica.CommitAt(s.now, commands...))
	}
	s.behind, s.applied = nil, s.shipped
}

func (s *site) ship(through int) {
	if commands := slices.Clone(s.log[s.shipped:max(through, s.shipped)]); len(commands) > 0 {
		s.shipped = through
		s.decide(commands...)
	}
}

func (s *site) feed(through int) {
	if commands := s.log[s.fed:max(through, s.fed)]; len(commands) > 0 {
		s.fed = through
		s.hubs[0].DispatchFork(s.fork.CommitAt(s.now, commands...))
	}
}

// served is how much of the log the site's clients have heard of.
func (s *site) served() int {
	if s.fork != nil {
		return s.fed
	}
	return s.shipped
}

func (s *site) serve(through int) {
	if s.fork != nil {
		s.feed(through)
	} else {
		s.ship(through)
	}
}

func (s *site) serving() *store.Store {
	if s.fork != nil {
		return s.fork.Store
	}
	return s.replica.Store
}

// upTo draws how far to go in the log, and favours all of it.
func (s *site) upTo(from int) int {
	return len(s.log) - rapid.IntRange(0, len(s.log)-from).Draw(s.t, "left behind")
}

func (s *site) cut() {
	s.t.Logf("cut at %d", s.replica.Head().Position)
	s.fork, s.fed = s.replica.Fork(s.origin.Node), s.applied
	s.hubs[0].StartIsland(s.fork.Fork)
}

// heal may leave entries that neither store has.
func (s *site) heal() {
	s.ship(s.upTo(max(s.fed, s.shipped)))
	s.catchUp()
	s.feed(s.shipped)
	s.t.Logf("heal at %d", s.replica.Head().Position)
	s.hubs[0].Rejoin(s.replica.Head().Position, nil)
	s.fork.Close()
	s.fork = nil
}

// restart loses some of what no store has seen, and comes back as an island.
func (s *site) restart() {
	s.log = s.log[:s.upTo(max(s.served(), s.shipped))]
	s.t.Log("restart")
	if s.fork != nil {
		s.fork.Close()
	}
	s.log = append(s.log, entry.Seal{Origin: s.origin})
	s.origin.Incarnation, s.seq = s.origin.Incarnation+1, 0
	s.hubs[0] = hub.New(s.replica.Head().Position)
	s.cut()
	s.feed(len(s.log))
}

// connect forces its way in, at the site or at the majority.
func (s *site) connect(d *device, atSite bool, window int) state.Connected {
	origin, replica, serving, log := majority, s.store.Store, s.store.Store, s.appendElsewhere
	if d.hub = s.hubs[1]; atSite {
		s.serve(len(s.log))
		origin, replica, serving, log, d.hub = s.origin, s.replica.Store, s.serving(), s.append, s.hubs[0]
	}
	stored, err := serving.Session(d.name)
	s.must(err)
	l := s.newLink(d, ident.Epoch{Version: s.stamp(), Origin: origin.Incarnation}, replica)
	l.origin, l.log = origin, log
	l.append(&entry.Connect{Previous: stored.Epoch, Expiry: d.expiry, SurvivesCutOff: true, AcceptedOnIsland: atSite && s.fork != nil})
	if atSite {
		s.serve(len(s.log))
	}
	connected, ok := l.begin(window)
	if !ok {
		s.t.Fatal("the connect was outdated")
	}
	return connected
}
