package state

import "sync/atomic"

// Omitted stands in for a large payload in a message that waits for a subscriber. However many
// subscribers are behind, they then keep no payload in memory.
type Omitted struct {
	Size int
	// Checksum is the payload's CRC-32C.
	Checksum uint32
	// Cached is the payload, or nil once it has to be read from the store.
	Cached atomic.Pointer[[]byte]
}

// PayloadSize counts the payload even if it is omitted.
func (m *Message) PayloadSize() int {
	if m.Omitted != nil {
		return m.Omitted.Size
	}
	return len(m.Payload)
}
