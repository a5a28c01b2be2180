package client

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/client/internal/link"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// readerPeer turns packets into the events of a Reader's machine, and back.
type readerPeer struct{ *Reader }

func (r readerPeer) Hello(context.Context) (*packets.Connect, error) {
	hello := &packets.Connect{ClientID: r.clientID, Properties: r.config.connectProperties()}
	return hello, r.runtime.step(func() { hello.CleanStart = r.machine.Clean() })
}

func (r readerPeer) Connected(connack *packets.Connack) error {
	var generation ident.Generation
	if generation.UnmarshalText([]byte(property(connack.Properties, extension.Generation))) != nil {
		return errNotBraid
	}
	// To commit or to unsubscribe would throw away what that filter is owed.
	patterns, present := r.config.patterns(), 0
	for _, u := range connack.Properties.User {
		if u.Key != extension.Filter {
			continue
		}
		if _, wanted := slices.BinarySearch(patterns, u.Value); !wanted {
			return fmt.Errorf("session %.80q also reads %.80q: add that filter, or use another session", r.clientID, u.Value)
		}
		present++
	}
	// A session without the filters is a new one, such as that of a try whose CONNACK was lost.
	resumed := connack.SessionPresent && present == len(patterns)
	// Room for a request's other fields, its escaped group, and one range or release at its longest.
	const fixed, perLetter, perItem = 96, 6, 48
	room := min(packetLimit(connack), limits.CommitBytes) - fixed - perLetter*len(patterns[0])
	return r.runtime.step(func() {
		resumed = resumed && generation == r.generation // another history has other messages at the same positions
		r.runtime.connected, r.generation, r.room = true, generation, max(room/perItem, 1)
		r.machine.Connected(resumed, number(property(connack.Properties, extension.Lost)))
	})
}

func (r readerPeer) Receive(packet packets.Packet) error {
	switch p := packet.(type) {
	case *packets.Suback:
		if i := slices.IndexFunc(p.Reasons, func(code byte) bool { return code >= packets.SubackUnspecifiederror }); i >= 0 {
			return &RefusedError{Code: p.Reasons[i], Reason: cmp.Or(p.Properties.ReasonString, p.Reason(i))}
		}
		return r.runtime.step(func() {
			r.start = property(p.Properties, extension.From)
			r.machine.Subscribed()
		})
	case *packets.Puback:
		return r.runtime.acknowledged(p, r.machine.Confirmed)
	case *packets.Publish:
		if p.QoS == 0 {
			return r.notice(p)
		}
		d, err := r.delivery(p)
		if err != nil {
			return err
		}
		return r.runtime.step(func() { r.machine.Deliver(d) })
	}
	return fmt.Errorf("%w: it sent a Reader a %T", errNotBraid, packet)
}

// notice passes over kinds that a later release may add.
func (r readerPeer) notice(p *packets.Publish) error {
	if p.Topic != extension.GrantTopic {
		return nil
	}
	var notice extension.Notice
	if err := json.Unmarshal(p.Payload, &notice); err != nil {
		return fmt.Errorf("%w: %w", errNotBraid, err)
	}
	return r.runtime.step(func() { r.machine.Noticed(notice.Grants, stopDeadline()) })
}

func (r readerPeer) Outgoing() (outgoing []packets.Packet) {
	r.runtime.mu.Lock()
	defer r.runtime.mu.Unlock()
	if r.runtime.leaving {
		farewell := &packets.Disconnect{Properties: new(packets.Properties)}
		if r.isPassing() {
			farewell.Properties.SessionExpiryInterval = new(uint32(0))
		}
		return append(outgoing, farewell)
	}
	if id, ok := r.machine.NextSubscribe(); ok {
		subscribe := r.config.subscribe()
		subscribe.PacketID, outgoing = uint16(id), append(outgoing, subscribe)
	}
	for _, id := range r.machine.Receipts() {
		outgoing = append(outgoing, &packets.Puback{PacketID: uint16(id)})
	}
	if id, request, ok := r.machine.NextRequest(r.room); ok {
		outgoing = append(outgoing, &packets.Publish{Topic: extension.CommitTopic, QoS: 1, PacketID: uint16(id), Payload: request.Encode()})
	}
	return outgoing
}

func (r readerPeer) Disconnected(cause error) error {
	// A random name can be taken only by a CONNECT of its own that came late.
	if link.IsDisplaced(cause) && r.config.Session != "" {
		return ErrTakenOver
	}
	return r.runtime.disconnected(r.machine.Disconnected)
}
