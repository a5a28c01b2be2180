// Package entry defines the format of everything that is replicated. Start with Entry, then read Command.
//
// An Entry is one action of one client, such as a publish or a connect. Its origin is the run of a node that wrote it.
// A Batch is consecutive entries of one origin. A Commit is one Raft entry: the cluster's time, and the commands,
// batches among them, that the leader ordered in one round.
//
// An entry is encoded once, at its origin, and the same bytes go into the Raft log and the store. Decoding refuses
// unknown kinds and flags, so a node stops at an entry from a newer release instead of applying it wrongly.
package entry

import (
	"fmt"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Entry is an operation, with the client and the connection that caused it.
type Entry struct {
	// Version orders the entry against those of other origins. The origin log assigns it.
	Version ident.Version
	Client  string
	// Epoch names the connection. Its Origin is not encoded, because it is the origin of the batch.
	Epoch ident.Epoch
	Op    Op
}

// Op is an entry's operation: a pointer to one of the types that newOp lists.
type Op interface {
	kind() kind
	append(b []byte) []byte
	read(r *wire.Reader)
}

type kind uint8

// These numbers are stored.
const (
	kindPublish        kind = 1
	kindConnect        kind = 2
	kindSubscribe      kind = 3
	kindUnsubscribe    kind = 4
	kindProgress       kind = 5
	kindDisconnect     kind = 6
	kindRelease        kind = 7
	kindEvict          kind = 8
	kindLossReported   kind = 9
	kindNoop           kind = 10
	kindMissing        kind = 11
	kindStillConnected kind = 12
	kindDropWill       kind = 13
	kindPiece          kind = 14
	kindAssemble       kind = 15
)

func (d *Decoder) newOp(k kind) Op {
	switch k {
	case kindPublish:
		d.publish = Publish{Topic: d.publish.Topic}
		return &d.publish
	case kindConnect:
		return new(Connect)
	case kindSubscribe:
		return new(Subscribe)
	case kindUnsubscribe:
		return new(Unsubscribe)
	case kindProgress:
		return new(Progress)
	case kindDisconnect:
		return new(Disconnect)
	case kindRelease:
		return new(Release)
	case kindEvict:
		return new(Evict)
	case kindLossReported:
		return new(LossReported)
	case kindNoop:
		return new(Noop)
	case kindMissing:
		return new(Missing)
	case kindStillConnected:
		return new(StillConnected)
	case kindDropWill:
		return new(DropWill)
	case kindPiece:
		return new(Piece)
	case kindAssemble:
		return new(Assemble)
	}
	return nil
}

// Append appends the encoding of e.
func (e Entry) Append(b []byte) []byte {
	b = wire.AppendUint(b, e.Op.kind())
	b = wire.AppendWord(b, e.Version)
	b = wire.AppendBytes(b, e.Client)
	b = wire.AppendWord(b, e.Epoch.Version)
	return e.Op.append(b)
}

// Decode reads an entry that origin wrote. The entry's byte slices alias b.
func Decode(b []byte, origin ident.Incarnation) (Entry, error) { return new(Decoder).Decode(b, origin) }

// Decoder reads many entries. It allocates nothing for consecutive publishes by one client to one topic.
type Decoder struct {
	reader  wire.Reader
	client  string
	publish Publish
}

// Decode is like the function Decode, but a *Publish that it returns is valid only until the next call.
func (d *Decoder) Decode(b []byte, origin ident.Incarnation) (Entry, error) {
	r := &d.reader
	*r = *wire.NewReader(b)
	k := wire.Uint[kind](r)
	op := d.newOp(k)
	if op == nil {
		return Entry{}, fmt.Errorf("unknown entry kind %d", k)
	}
	e := Entry{
		Version: wire.Word[ident.Version](r),
		Client:  r.TextLike(d.client),
		Epoch:   ident.Epoch{Version: wire.Word[ident.Version](r), Origin: origin},
		Op:      op,
	}
	d.client = e.Client
	op.read(r)
	if err := r.Finish(); err != nil {
		return Entry{}, fmt.Errorf("entry of kind %d: %w", k, err)
	}
	return e, nil
}

// AppendStamp appends s so that encodings sort as stamps do.
func AppendStamp(b []byte, s ident.Stamp) []byte {
	return wire.AppendWord(wire.AppendWord(b, s.Version), s.Origin)
}

// ReadStamp reverses AppendStamp.
func ReadStamp(r *wire.Reader) ident.Stamp {
	return ident.Stamp{Version: wire.Word[ident.Version](r), Origin: wire.Word[ident.Incarnation](r)}
}

// AppendEpoch appends e as a stamp.
func AppendEpoch(b []byte, e ident.Epoch) []byte { return AppendStamp(b, ident.Stamp(e)) }

// ReadEpoch reverses AppendEpoch.
func ReadEpoch(r *wire.Reader) ident.Epoch { return ident.Epoch(ReadStamp(r)) }

// Missing takes the place of an entry that is damaged in its origin log. Apply records its seq as lost.
type Missing struct{}

func (*Missing) kind() kind             { return kindMissing }
func (*Missing) append(b []byte) []byte { return b }
func (*Missing) read(*wire.Reader)      {}

// Noop only raises its origin's version, which promises that the node will write nothing older. An idle node appends
// one so as not to hold back the retention horizon. It also serves as a Barrier.
type Noop struct{}

func (*Noop) kind() kind             { return kindNoop }
func (*Noop) append(b []byte) []byte { return b }
func (*Noop) read(*wire.Reader)      {}

// The work of applying an entry is given as the number of payload bytes that would take as long.
const (
	messageCost = 256
	sessionCost = 2 * limits.KiB
	// filterByteCost is charged for each byte of a subscribe or unsubscribe, which saves decoding it.
	filterByteCost = 64
	maxFilterCost  = limits.Filters * sessionCost
)

// Cost estimates the work of replicating and applying an encoded entry. It only paces writers, so nodes may disagree.
func Cost(encoded []byte) int {
	size := len(encoded)
	switch kind(encoded[0]) {
	case kindSubscribe, kindUnsubscribe:
		return size + min(size*filterByteCost, maxFilterCost)
	case kindConnect, kindProgress, kindDisconnect:
		return size + sessionCost
	default:
		return size + messageCost
	}
}

// Cost returns the sum of the costs of the batch's entries.
func (b Batch) Cost() (cost int) {
	for _, encoded := range b.Entries() {
		cost += Cost(encoded)
	}
	return cost
}

// ProgressCost estimates the Cost of a Progress or a Disconnect with the given number of deliveries in flight.
func ProgressCost(inflight int) int {
	const bytesEach = 8
	return sessionCost + inflight*bytesEach
}
