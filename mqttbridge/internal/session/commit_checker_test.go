package session_test

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// owedMessage is a message that is owed to one device, or to the group if that is nil.
type owedMessage struct {
	to       *device
	position ident.Position
}

// laneGrant is one connection's holding of a lane.
type laneGrant struct {
	epoch ident.Epoch
	lane  ident.Lane
	grant ident.Grant
}

// commitChecker checks what sessions do against what is promised to a client that commits.
type commitChecker struct {
	nopObserver
	*cluster
	committers map[*link]*committer
	jobs       map[*device][]job

	// owed is true until a commit that names it reaches a session, or a plain member has it.
	owed map[owedMessage]bool
	// settled says under which grant, or on which connection, a commit was confirmed.
	settled map[owedMessage]uint64
	// recorded is what the store has had in flight or pending for a connection.
	recorded map[ident.Epoch]map[ident.Position]bool
	progress map[ident.Epoch][]*entry.Progress
	// stored are each connection's lanes as the store has them, and known as its session does.
	stored, known map[ident.Epoch]state.Granted
	// yielded are the lanes that a session may hand over.
	yielded map[laneGrant]bool
}

func newCommitChecker() *commitChecker {
	return &commitChecker{
		committers: map[*link]*committer{}, jobs: map[*device][]job{}, owed: map[owedMessage]bool{}, settled: map[owedMessage]uint64{},
		recorded: map[ident.Epoch]map[ident.Position]bool{}, progress: map[ident.Epoch][]*entry.Progress{},
		stored: map[ident.Epoch]state.Granted{}, known: map[ident.Epoch]state.Granted{}, yielded: map[laneGrant]bool{},
	}
}

// committer is nil for a plain member.
func (p *commitChecker) committer(l *link) *committer {
	if p.committers[l] == nil && l.device.commits != nil {
		p.committers[l] = &committer{link: l, sizes: map[ident.PacketID]int{}}
	}
	return p.committers[l]
}

func owedMessageOf(l *link, d session.Delivery) owedMessage {
	if d.Message.Topic == ownTopic {
		return owedMessage{l.device, d.Message.Position}
	}
	return owedMessage{nil, d.Message.Position}
}

func laneIn(granted state.Granted, number ident.Lane) state.Lane {
	if i := slices.IndexFunc(granted.Lanes, func(l state.Lane) bool { return l.Number == number }); i >= 0 {
		return granted.Lanes[i]
	}
	return state.Lane{}
}

func (p *commitChecker) applied(event state.Event) {
	switch e := event.(type) {
	case *state.Message:
		for _, d := range p.devices {
			if e.Topic == ownTopic && readsAlone(d) {
				p.owed[owedMessage{d, e.Position}] = true
			}
		}
		if e.Topic != ownTopic && e.Topic != "unheard" && e.QoS > 0 {
			p.owed[owedMessage{nil, e.Position}] = true
		}
	case state.SessionEvent:
		switch change := e.Change.(type) {
		case state.Connected:
			p.recorded[e.Epoch] = map[ident.Position]bool{}
			p.record(e.Epoch, &entry.Progress{Inflight: change.Session.Inflight})
		case state.Granted:
			p.stored[e.Epoch] = change
		case state.ProgressApplied:
			p.record(e.Epoch, p.progress[e.Epoch][0])
			p.progress[e.Epoch] = p.progress[e.Epoch][1:]
		}
	}
}

func (p *commitChecker) record(epoch ident.Epoch, progress *entry.Progress) {
	for _, f := range progress.Inflight {
		p.recorded[epoch][f.Position] = true
	}
	for _, group := range progress.Groups {
		for _, point := range group.Lanes {
			if len(point.Pending) > 0 && laneIn(p.stored[epoch], point.Lane).Grant != point.Grant {
				p.reached["recorded under an old grant"]++
				continue
			}
			for _, position := range point.Pending {
				p.recorded[epoch][position] = true
			}
		}
	}
}

func (p *commitChecker) reported(l *link, progress *entry.Progress) {
	p.progress[l.epoch] = append(p.progress[l.epoch], progress)
	if progress == nil || p.committer(l) == nil {
		return
	}
	for _, group := range progress.Groups {
		for _, point := range group.Lanes {
			switch held := (laneGrant{l.epoch, point.Lane, point.Grant}); {
			case !point.Released:
			case p.yielded[held]:
				p.reached["release"]++
			case group.Stalled:
				p.yielded[held] = true
				p.reached["stalled hand-over"]++
			default:
				p.t.Fatalf("%s hands over lane %d, which its client has not released", l.device.name, point.Lane)
			}
		}
	}
}

// take gives the session the client's next request.
func (p *commitChecker) take(c *committer) {
	r := c.outgoing[0]
	for _, j := range c.unconfirmed[c.taken-c.confirmed] {
		p.owed[owedMessageOf(c.link, j.Delivery)] = false
	}
	for _, g := range r.Release {
		if lane := laneIn(p.known[c.epoch], g.Lane); lane.Grant == g.Grant && lane.Deadline != 0 {
			p.yielded[laneGrant{c.epoch, g.Lane, g.Grant}] = true
		} else if lane.Deadline != 0 {
			p.reached["release under an old grant"]++
		}
	}
	c.outgoing, c.taken = c.outgoing[1:], c.taken+1
	c.session.Commit(c.taken, r)
	c.schedule()
}

func (p *commitChecker) handled(l *link, event state.SessionEvent) {
	if granted, ok := event.Change.(state.Granted); ok {
		p.known[l.epoch] = granted
	}
	c := p.committer(l)
	for _, report := range l.session.Reports() {
		if c.incoming = append(c.incoming, report); report.Notice != nil {
			c.told = grantsOf(report.Notice)
		} else {
			p.confirm(c, report.Confirms)
		}
	}
}

func (p *commitChecker) confirm(c *committer, id ident.PacketID) {
	if c.confirmed++; id != c.confirmed || id > c.taken {
		p.t.Fatalf("%s is confirmed request %d, want %d of %d", c.device.name, id, c.confirmed, c.taken)
	}
	for _, j := range c.unconfirmed[0] {
		since := uint64(c.epoch.Version)
		if j.Lane != nil {
			if since = uint64(j.grant); j.grant == 0 || c.told[*j.Lane].Grant != j.grant {
				p.reached["commit for a lane that is gone"]++
				continue
			}
		}
		if owed := owedMessageOf(c.link, j.Delivery); p.settled[owed] == 0 || since < p.settled[owed] {
			p.settled[owed] = since
		}
		if j.on != c.link {
			p.reached[map[bool]string{true: "own commit after a reconnect", false: "group's commit after a reconnect"}[j.Lane == nil]]++
		}
	}
	c.unconfirmed = c.unconfirmed[1:]
}

func (p *commitChecker) written(l *link, d packet) {
	owed, known, under := owedMessageOf(l, d), p.known[l.epoch], uint64(l.epoch.Version)
	lane := known.Routing.Lane(d.Message)
	if owed.to == nil {
		under = uint64(laneIn(known, lane).Grant)
	}
	// An earlier holder may not have heard yet that it is one.
	if since := p.settled[owed]; since != 0 && under >= since {
		p.t.Fatalf("%s is sent %+v, whose commit was confirmed", l.device.name, seen(d))
	}
	c := p.committer(l)
	if c == nil {
		if d.QoS == 0 {
			p.owed[owed] = false
		}
		return
	}
	if _, decided := p.owed[owed]; !decided { // published at QoS 0
		p.owed[owed] = true
	}
	unread := 0
	for _, size := range c.sizes {
		unread += size
	}
	switch {
	case d.QoS != 1 || d.Meta == nil || d.Serial <= c.serial:
		p.t.Fatalf("%s is sent %+v after serial %d", l.device.name, d, c.serial)
	case !p.recorded[l.epoch][owed.position]:
		p.t.Fatalf("%s is sent %+v before that is recorded", l.device.name, seen(d))
	case unread >= l.device.commits.Bytes:
		p.t.Fatalf("%s is sent %+v with %d bytes unread", l.device.name, seen(d), unread)
	case (owed.to == nil) != (d.Lane != nil), d.Lane != nil && (*d.Lane != lane || under == 0 || uint64(c.told[lane].Grant) != under):
		p.t.Fatalf("%s is sent %+v of lane %d, of which it was told %+v", l.device.name, d, lane, c.told[lane])
	}
	c.serial, c.sizes[d.ID], c.incoming = d.Serial, d.Message.Size(), append(c.incoming, session.Report{})
}

func (p *commitChecker) arrived(l *link, d session.Delivery) {
	c := p.committer(l)
	if c == nil {
		p.owed[owedMessageOf(l, d)] = false
		return
	}
	c.readReports()
	c.incoming = c.incoming[1:]
	j := job{Delivery: d, on: l}
	if d.Lane != nil {
		j.grant = c.holds[*d.Lane].Grant
	}
	p.jobs[l.device] = append(p.jobs[l.device], j)
}

func (p *commitChecker) answered(l *link, ack session.Ack) {
	if c := p.committer(l); c != nil {
		delete(c.sizes, ack.ID)
	}
}

func (*commitChecker) begun(*link, session.Delivery) {}
