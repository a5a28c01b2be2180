package rules

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// stagePiece keeps a piece if it begins a payload or continues the one that is staged. Any other piece
// follows a lost one, so its payload can never be whole.
func (m *Machine) stagePiece(o *state.Origin, p *entry.Piece) error {
	staged := &o.Staged
	if p.Offset == 0 {
		m.dropStaged(o)
		*staged = state.Staged{Start: p.Start, Size: p.Size}
	}
	if p.Size == 0 || p.Start != staged.Start || p.Size != staged.Size || p.Offset != staged.Bytes {
		m.dropStaged(o)
		return nil
	}
	payload, err := m.stagedPayload(o)
	if err != nil {
		return err
	}
	payload = append(payload, p.Data...)
	m.payloads[o.Incarnation] = payload
	schema.PutPiece(m.tables, o.Incarnation, staged.Pieces, payload[p.Offset:])
	staged.Pieces, staged.Bytes = staged.Pieces+1, uint32(len(payload))
	return nil
}

// assemble applies a publish with the payload that is staged. If a piece was lost, the publish
// counts as lost too.
func (m *Machine) assemble(o *state.Origin, e entry.Entry, a *entry.Assemble, seq ident.Seq) error {
	defer m.dropStaged(o)
	if staged := o.Staged; staged.Size == 0 || staged.Start != a.Start || staged.Bytes < staged.Size {
		m.recordLost(o, seq)
		return nil
	}
	if e.Op = &a.Publish; m.fork != nil && m.forkSkips(e) {
		return nil
	}
	head := e.Append(nil)
	payload, err := m.stagedPayload(o)
	if err != nil {
		return err
	}
	a.Publish.Payload = payload
	return m.publish(e, &a.Publish, seq, head)
}

// stagedPayload returns the staged bytes, with capacity for the rest. It reads the tables only if
// the store was opened in the middle of the payload.
func (m *Machine) stagedPayload(o *state.Origin) ([]byte, error) {
	if payload, ok := m.payloads[o.Incarnation]; ok {
		return payload, nil
	}
	payload := make([]byte, 0, o.Staged.Size)
	for number := range o.Staged.Pieces {
		data, err := schema.GetPiece(m.tables, o.Incarnation, number)
		if err != nil {
			return nil, err
		}
		payload = append(payload, data...)
	}
	return payload, nil
}

func (m *Machine) dropStaged(o *state.Origin) {
	for number := range o.Staged.Pieces {
		schema.DeletePiece(m.tables, o.Incarnation, number)
	}
	o.Staged = state.Staged{}
	delete(m.payloads, o.Incarnation)
}
