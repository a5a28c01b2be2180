package rules

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// stagePiece stores a piece that begins a payload or continues the staged one. Any other piece follows a lost one.
func (m *Machine) stagePiece(o *state.Origin, p *entry.Piece) {
	staged := &o.Staged
	if p.Offset == 0 {
		m.dropStaged(o)
		*staged = state.Staged{Start: p.Start, Size: p.Size}
	}
	if p.Size == 0 || p.Start != staged.Start || p.Size != staged.Size || p.Offset != staged.Bytes {
		m.dropStaged(o)
		return
	}
	payload := append(m.stagedPayload(o), p.Data...)
	m.payloads[o.Incarnation] = payload
	schema.PutPiece(m.tables, o.Incarnation, staged.Pieces, payload[p.Offset:])
	staged.Pieces, staged.Bytes = staged.Pieces+1, uint32(len(payload))
}

// assemble publishes the staged payload as one ordinary message. If a piece was lost, so is the publish.
func (m *Machine) assemble(o *state.Origin, e entry.Entry, a *entry.Assemble, seq ident.Seq) {
	if staged := o.Staged; staged.Size == 0 || staged.Start != a.Start || staged.Bytes < staged.Size {
		m.recordLost(o, seq)
		return
	}
	e.Op = &a.Publish
	if m.fork != nil && m.forkSkips(e) {
		return
	}
	encodedHead := e.Append(nil)
	a.Publish.Payload = m.stagedPayload(o)
	m.publish(e, &a.Publish, seq, encodedHead)
}

// stagedPayload returns the staged bytes, with capacity for the rest. It reads the tables only if
// the store was opened in the middle of the payload.
func (m *Machine) stagedPayload(o *state.Origin) []byte {
	payload, ok := m.payloads[o.Incarnation]
	if !ok {
		payload = make([]byte, 0, o.Staged.Size)
		for number := range o.Staged.Pieces {
			payload = append(payload, must(schema.GetPiece(m.tables, o.Incarnation, number))...)
		}
	}
	return payload
}

// dropStaged deletes an origin's pieces: after their assemble, when their sender gives up, and at the seal.
func (m *Machine) dropStaged(o *state.Origin) {
	for number := range o.Staged.Pieces {
		schema.DeletePiece(m.tables, o.Incarnation, number)
	}
	o.Staged = state.Staged{}
	delete(m.payloads, o.Incarnation)
}
