package reading_test

import (
	"slices"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/client/internal/reading"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

type message struct {
	position ident.Position
	lane     reading.Lane
	// recorded is the cluster's word that it is committed, and done the program's that it may be.
	recorded, done bool
}

// packet is on its way to the client. It is a delivery, a notice or a confirmation.
type packet struct {
	delivery *reading.Delivery[*message]
	notice   []extension.Grant
	confirms ident.PacketID
}

type request struct {
	id ident.PacketID
	extension.CommitRequest
}

// pipe is one connection, and all that the broker forgets with it.
type pipe struct {
	up   []request
	down []packet
	// serials has every delivery, and window those that are neither committed nor revoked.
	serials []*message
	window  map[*message]extension.Serial
	unread  int
	held    map[reading.Lane]extension.Grant
}

// broker is one session. Outside a group its only lane is SessionLane, which needs no grant.
type broker struct {
	log    []*message
	conn   *pipe
	grants ident.Grant
}

func (b *broker) publish(lane reading.Lane, gap ident.Position) {
	if len(b.log) > 0 {
		gap += b.log[len(b.log)-1].position
	}
	b.log = append(b.log, &message{position: gap + 1, lane: lane})
}

func (b *broker) holds(lane reading.Lane) bool {
	if b.conn == nil {
		return false
	}
	_, held := b.conn.held[lane]
	return held || lane == reading.SessionLane
}

// regrant gives the connection these lanes anew, takes those away, and tells it.
func (b *broker) regrant(give, take []reading.Lane) {
	for _, lane := range slices.Concat(give, take) {
		delete(b.conn.held, lane)
		for m := range b.conn.window {
			if m.lane == lane {
				delete(b.conn.window, m)
			}
		}
	}
	for _, lane := range give {
		b.grants++
		b.conn.held[lane] = extension.Grant{Lane: ident.Lane(lane), Grant: b.grants}
	}
	b.notify()
}

func (b *broker) askToStop(lane reading.Lane) {
	if g, held := b.conn.held[lane]; held {
		g.Stop = true
		b.conn.held[lane] = g
		b.notify()
	}
}

func (b *broker) notify() {
	notice := []extension.Grant{}
	for _, lane := range lanes {
		if g, held := b.conn.held[lane]; held {
			notice = append(notice, g)
		}
	}
	b.conn.down = append(b.conn.down, packet{notice: notice})
}

// deliver sends the oldest message that is owed. Its packet id is its serial.
func (b *broker) deliver() bool {
	const window = 4
	for _, m := range b.log {
		if c := b.conn; !m.recorded && b.holds(m.lane) && !c.held[m.lane].Stop && c.window[m] == 0 && c.unread < window {
			c.serials = append(c.serials, m)
			serial := extension.Serial(len(c.serials))
			c.window[m] = serial
			c.unread++
			c.down = append(c.down, packet{delivery: &reading.Delivery[*message]{
				Message: m, ID: ident.PacketID(serial), Serial: serial, Position: m.position, Lane: m.lane,
			}})
			return true
		}
	}
	return false
}

// record takes the oldest request. Like the real broker, it confirms also what it has ignored.
func (b *broker) record() bool {
	if b.conn == nil || len(b.conn.up) == 0 {
		return false
	}
	r := b.conn.up[0]
	b.conn.up, b.conn.down = b.conn.up[1:], append(b.conn.down, packet{confirms: r.id})
	for _, m := range b.log {
		if r.Deliveries.Contains(b.conn.window[m]) || r.Positions.Contains(m.position) && b.holds(m.lane) {
			m.recorded = true
			delete(b.conn.window, m)
		}
	}
	for _, g := range r.Release {
		if held := b.conn.held[reading.Lane(g.Lane)]; held.Stop && held.Grant == g.Grant {
			b.regrant(nil, []reading.Lane{reading.Lane(g.Lane)})
		}
	}
	return true
}

// named lists what a request covers, and fails unless its ranges are as few as can be.
func (b *broker) named(t *rapid.T, r extension.CommitRequest) (named []*message) {
	for _, serial := range expand(t, r.Deliveries) {
		named = append(named, b.conn.serials[serial-1])
	}
	for _, position := range expand(t, r.Positions) {
		i := slices.IndexFunc(b.log, func(m *message) bool { return m.position == position })
		if i < 0 {
			t.Fatalf("%+v covers position %d, which is not the session's", r, position)
		}
		named = append(named, b.log[i])
	}
	return named
}

func expand[T ~uint64](t *rapid.T, ranges extension.Ranges[T]) (numbers []T) {
	for i, r := range ranges {
		if i > 0 && r[0] <= ranges[i-1][1]+1 {
			t.Fatalf("%v is not merged", ranges)
		}
		for n := r[0]; n <= r[1]; n++ {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
