package writing_test

import (
	"github.com/braidmq/braidmq/client/internal/writing"
	"github.com/braidmq/braidmq/internal/model/ident"
)

// message is one call of Write.
type message struct {
	size int
	// given is the caller's own number, and sent the number that it went out under.
	given, sent ident.Number
	logged      bool
}

type publish struct {
	id      ident.PacketID
	message *message
}

// pipe is one connection, and what is on its way in each direction.
type pipe struct {
	instance string
	terms    writing.Connack
	up       []publish
	down     []ident.PacketID
}

// broker is one producer's state in the cluster.
type broker struct {
	last writing.LastWrite
	// open is the only connection that is not fenced. It outlasts the client's end of it.
	open *pipe
}

func (b *broker) connect(instance string, window, maxSize int) *pipe {
	b.open = &pipe{instance: instance, terms: writing.Connack{Last: b.last, Window: window, MaxSize: maxSize}}
	return b.open
}

// apply takes the oldest publish of the open connection, and returns its message if that is logged.
func (b *broker) apply() *message {
	p := b.open.up[0]
	b.open.up, b.open.down = b.open.up[1:], append(b.open.down, p.id)
	if p.message.sent <= b.last.Number {
		return nil
	}
	b.last = writing.LastWrite{Number: p.message.sent, Instance: b.open.instance}
	return p.message
}
