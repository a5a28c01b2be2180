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

// readerHandler turns packets into the events of a Reader's machine, and back.
type readerHandler struct{ *Reader }

func (r readerHandler) ConnectPacket(context.Context) (*packets.Connect, error) {
	connect := &packets.Connect{ClientID: r.clientID, Properties: r.config.connectProperties()}
	return connect, r.driver.handleEvent(func() { connect.CleanStart = r.machine.CleanStart() })
}

func (r readerHandler) Connected(connack *packets.Connack) error {
	var generation ident.Generation
	if generation.UnmarshalText([]byte(userProperty(connack.Properties, extension.Generation))) != nil {
		return errNotBraid
	}
	// To commit or to unsubscribe would throw away what that filter is owed.
	filters, present := r.config.sessionFilters(), 0
	for _, u := range connack.Properties.User {
		if u.Key != extension.Filter {
			continue
		}
		if _, wanted := slices.BinarySearch(filters, u.Value); !wanted {
			return fmt.Errorf("session %.80q also reads %.80q: add that filter, or use another session", r.clientID, u.Value)
		}
		present++
	}
	// A session without the filters is a new one, such as that of a try whose CONNACK was lost.
	resumed := connack.SessionPresent && present == len(filters)
	// Room for a request's other fields, its escaped group, and one range or release at its longest.
	const fixed, perLetter, perItem = 96, 6, 48
	capacity := min(packetLimit(connack), limits.CommitBytes) - fixed - perLetter*len(filters[0])
	return r.driver.handleEvent(func() {
		resumed = resumed && generation == r.generation // another history has other messages at the same positions
		r.driver.connected, r.generation, r.maxCommitItems = true, generation, max(capacity/perItem, 1)
		r.machine.Connected(resumed, parseNumber(userProperty(connack.Properties, extension.Lost)))
	})
}

func (r readerHandler) Receive(packet packets.Packet) error {
	switch p := packet.(type) {
	case *packets.Suback:
		if i := slices.IndexFunc(p.Reasons, func(code byte) bool { return code >= packets.SubackUnspecifiederror }); i >= 0 {
			return &RefusedError{Code: p.Reasons[i], Reason: cmp.Or(p.Properties.ReasonString, p.Reason(i))}
		}
		return r.driver.handleEvent(func() {
			r.start = userProperty(p.Properties, extension.From)
			r.machine.Subscribed()
		})
	case *packets.Puback:
		return r.driver.handlePuback(p, r.machine.Confirmed)
	case *packets.Publish:
		if p.QoS == 0 {
			return r.handleNotice(p)
		}
		d, err := r.decodeDelivery(p)
		if err != nil {
			return err
		}
		return r.driver.handleEvent(func() { r.machine.Deliver(d) })
	}
	return fmt.Errorf("%w: it sent a Reader a %T", errNotBraid, packet)
}

// handleNotice passes over kinds that a later release may add.
func (r readerHandler) handleNotice(p *packets.Publish) error {
	if p.Topic != extension.GrantTopic {
		return nil
	}
	var notice extension.Notice
	if err := json.Unmarshal(p.Payload, &notice); err != nil {
		return fmt.Errorf("%w: %w", errNotBraid, err)
	}
	return r.driver.handleEvent(func() { r.machine.SetGrants(notice.Grants, stopDeadline()) })
}

func (r readerHandler) Outgoing() (outgoing []packets.Packet) {
	r.driver.mu.Lock()
	defer r.driver.mu.Unlock()
	if r.driver.disconnecting {
		disconnect := &packets.Disconnect{Properties: new(packets.Properties)}
		if r.isTemporary() {
			disconnect.Properties.SessionExpiryInterval = new(uint32(0))
		}
		return append(outgoing, disconnect)
	}
	if id, ok := r.machine.NextSubscribe(); ok {
		subscribe := r.config.subscribePacket()
		subscribe.PacketID, outgoing = uint16(id), append(outgoing, subscribe)
	}
	for _, id := range r.machine.TakePubacks() {
		outgoing = append(outgoing, &packets.Puback{PacketID: uint16(id)})
	}
	if id, request, ok := r.machine.NextRequest(r.maxCommitItems); ok {
		outgoing = append(outgoing, &packets.Publish{Topic: extension.CommitTopic, QoS: 1, PacketID: uint16(id), Payload: request.Encode()})
	}
	return outgoing
}

func (r readerHandler) Disconnected(cause error) error {
	// A random name can be taken only by a CONNECT of its own that came late.
	if link.IsTakenOver(cause) && r.config.Session != "" {
		return ErrTakenOver
	}
	return r.driver.handleDisconnect(r.machine.Disconnected)
}
