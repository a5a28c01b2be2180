package session_test

import (
	"errors"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
	"github.com/braidmq/braidmq/mqttbridge/internal/source"
)

// plenty is more steps than a session can have to take.
const plenty = 10_000

// packet is a PUBLISH or, without a message, a PUBREL.
type packet = session.Delivery

// link is one connection. It drives its session as package conn does. Each has an
// origin of its own, so that it can be lost alone.
type link struct {
	*cluster
	device  *device
	origin  ident.Origin
	epoch   ident.Epoch
	conn    session.Connection
	inbox   *hub.Inbox
	session *session.Session
	source  source.Source
	// log, if not nil, takes its entries in place of queue.
	log func(entry.Entry)

	// queue is appended and not committed.
	queue []entry.Entry
	// wire is written and not read, and answers are sent and not taken.
	wire    []packet
	answers []session.Ack
	// unanswered is what counts towards Receive Maximum.
	unanswered map[ident.PacketID]bool
	// fed is how far each of the inbox's queues has been taken.
	fed map[string]ident.Position

	// cutOff means that its node neither ships nor applies, and blocked that a write hangs.
	cutOff, blocked bool
	// interrupted means that the hub has told it to end.
	interrupted, closed bool
	// stranded means that it could not go on at a heal.
	stranded bool
	// stalled means that it has released its messages, and taken no step since.
	stalled bool
}

func (l *link) append(op entry.Op) {
	if e := (entry.Entry{Client: l.device.name, Epoch: l.epoch, Op: op}); l.log != nil {
		l.log(e)
	} else {
		l.queue = append(l.queue, e)
	}
}

func (l *link) ship(n int) entry.Batch {
	batch := l.store.Batch(l.origin, l.queue[:n]...)
	l.queue = l.queue[n:]
	return batch
}

// fill takes up to this many steps.
func (l *link) fill(steps int) {
	l.resumeReads()
	l.takeInput()
	for ; steps > 0 && !l.blocked && !l.session.AwaitsRebase(); steps-- {
		if !l.step() && !l.takeInput() {
			if !l.midway && !l.interrupted && !l.cutOff {
				l.observe.idle(l)
			}
			break
		}
	}
	l.schedule()
	l.session.Shrink()
}

// step reports false if the session must wait.
func (l *link) step() bool {
	l.resumeReads()
	s := l.session
	held := len(s.Waiting())
	s.Shrink() // It must change nothing, whenever it is called.
	d, step := s.Next(ident.SteadyTime(l.now))
	if waiting := s.Waiting(); len(waiting) > held {
		for _, d := range waiting[held:] {
			l.observe.begun(l, d)
		}
	}
	switch step {
	case session.Wait:
		return false
	case session.Publish:
		if held == 0 {
			l.observe.begun(l, d)
		}
		l.write(d)
	case session.Release:
		l.write(d)
	default:
		return l.readStore(step)
	}
	return true
}

func (l *link) readStore(step session.Step) bool {
	var scan entry.Scan
	switch step {
	case session.ReadReplay:
		_, scan, _ = l.session.ReplayToRead()
	case session.ReadLog:
		if _, after, _ := l.session.BacklogToRead(); after < l.source.Store().Retention().Trimmed.Position {
			l.reached["carried"]++
		}
	default:
	}
	switch err := l.source.Read(l.session, step); {
	case errors.Is(err, source.ErrReplayTruncated):
		l.observe.cutShort(scan)
		fallthrough
	case errors.Is(err, state.ErrPruned):
		l.interrupted, l.blocked = true, true
		return false
	case err != nil && l.source.Fork != nil && l.source.Fork != l.device.hub.Fork():
		l.reached["fork closed under a reader"]++
		return false
	default:
		l.must(err)
		return true
	}
}

func (l *link) write(p packet) {
	switch {
	case p.Message == nil:
		l.device.released[p.ID] = true
	case l.device.released[p.ID]: // no case is long enough for ids to come round
		l.t.Fatalf("%s: PUBLISH %d after its PUBREL [MQTT-4.3.3-6]", l.device.name, p.ID)
	case p.QoS > 0:
		if l.unanswered[p.ID] || len(l.unanswered) >= l.conn.Window {
			l.t.Fatalf("%s: PUBLISH %d with %v in a window of %d", l.device.name, p.ID, l.unanswered, l.conn.Window)
		}
		l.unanswered[p.ID] = true
	}
	if p.Message != nil {
		l.t.Logf("%s is sent %+v, version %d", l.device.name, seen(p), p.Message.Stamp.Version)
	}
	l.observe.written(l, p)
	l.wire = append(l.wire, p)
}

func (l *link) takeInput() (isNews bool) {
	if l.cutOff {
		return false
	}
	events, lives := l.inbox.Take(nil, l.session.NeedsInput)
	l.handle(events)
	if l.stranded {
		return false
	}
	for _, live := range lives {
		if through, ok := l.fed[live.Group]; ok && live.After > through && live.Group == "" {
			l.reached["own overflow"]++
		} else if ok && live.After > through {
			l.reached["group overflow"]++
		}
		l.fed[live.Group] = live.Through
		l.session.FeedLive(live.Group, live.LivePage)
		isNews = isNews || !l.session.NeedsInput(live.Group)
	}
	return isNews || len(events) > 0
}

func (l *link) handle(events []state.SessionEvent) {
	for _, event := range events {
		before := l.session.Waiting()
		l.session.Handle(event)
		switch change := event.Change.(type) {
		case state.Granted:
			delete(l.fed, change.Pattern)
		case hub.IslandStarted:
			l.cut(change)
		case state.IslandEnded:
			l.rejoin(event.At)
		}
		after := l.session.Waiting()
		for _, d := range before {
			if !slices.ContainsFunc(after, func(kept session.Delivery) bool { return kept.ID == d.ID && kept.Message == d.Message }) {
				l.observe.recalled(l, d)
			}
		}
		l.observe.handled(l, event)
	}
}

// hear gives the session the first n answers.
func (l *link) hear(n int) {
	for _, ack := range l.answers[:n] {
		if l.session.Acknowledge(ack) != session.Accepted {
			l.t.Fatalf("%s: %+v answers nothing in flight", l.device.name, ack)
		}
		if ack.Kind != session.Pubrec {
			delete(l.unanswered, ack.ID)
		}
		l.observe.answered(l, ack)
	}
	l.answers = l.answers[n:]
	l.session.Shrink()
}

// work goes on until the connection waits for a commit, or for a client that is stuck.
func (l *link) work() {
	for l.fill(plenty); !l.device.stuck && len(l.wire)+len(l.answers) > 0; l.fill(plenty) {
		l.read(len(l.wire))
		l.hear(len(l.answers))
	}
}

func (l *link) schedule() {
	if l.session.Urgency() == session.Now {
		l.reportSoon()
	}
}

// reportSoon is the progress timer going off.
func (l *link) reportSoon() {
	if l.session.Urgency() != session.Never {
		l.submit(l.session.Progress())
	}
}

func (l *link) submit(p *entry.Progress) {
	if p != nil {
		l.observe.reported(l, p)
		l.append(p)
	}
}

func (l *link) cut(cut hub.IslandStarted) {
	if !l.stranded {
		l.submit(l.session.BeforeIsland())
		l.session.StartIsland(cut.Island)
		l.source.Fork = cut.Fork
	}
}

func (l *link) rejoin(at ident.Position) {
	if l.stranded {
		return
	}
	l.submit(l.session.BeforeRejoin())
	stored, err := l.source.Cluster.Session(l.device.name)
	l.must(err)
	l.source.Fork, l.stranded = nil, stored.Epoch != l.epoch || !stored.Connected || !l.session.Rejoin(at, stored)
	l.blocked = l.blocked || l.stranded
}

func (l *link) tick() {
	if l.session.InGroup() {
		l.takeInput()
		l.session.Tick(l.blocked)
		l.schedule()
	}
}

// finish ends the connection in order. What is on the wire is lost.
func (l *link) finish() {
	l.takeInput()
	p := l.session.LastProgress()
	l.observe.reported(l, p)
	l.append(&entry.Disconnect{Expiry: l.device.expiry, Progress: p})
	l.crash()
}

// crash leaves the queue, which may commit late or never.
func (l *link) crash() {
	l.closed = true
	l.inbox.Close()
	l.observe.closed(l)
}
