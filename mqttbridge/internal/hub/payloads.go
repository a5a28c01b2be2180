package hub

import (
	"bytes"
	"hash/crc32"
	"sync"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// payloadCache has the newest large payloads, so that subscribers that keep up need not read the store.
type payloadCache struct {
	mu     sync.Mutex
	cached map[ident.Position]*state.Omitted
	order  []ident.Position // oldest first
	bytes  int
}

// OmitPayload returns m, or a copy without its payload if that is over a page, so that a waiting message holds little
// memory. m must be in the cluster's log, because an island's fork may be gone by the time that the payload is read.
func (h *Hub) OmitPayload(m *state.Message) *state.Message {
	if len(m.Payload) <= limits.PageBytes {
		return m
	}
	copied := *m
	copied.Properties, copied.Payload, copied.Omitted = bytes.Clone(m.Properties), nil, h.payloads.add(m.Position, m.Payload)
	return &copied
}

// add evicts the oldest payloads. It keeps the newest whatever its size.
func (c *payloadCache) add(p ident.Position, payload []byte) *state.Omitted {
	c.mu.Lock()
	defer c.mu.Unlock()
	if omitted := c.cached[p]; omitted != nil {
		return omitted
	}
	for c.bytes += len(payload); c.bytes > limits.CachedPayloadBytes && len(c.order) > 0; c.order = c.order[1:] {
		oldest := c.cached[c.order[0]]
		oldest.Cached.Store(nil)
		c.bytes -= oldest.Size
		delete(c.cached, c.order[0])
	}
	omitted := &state.Omitted{Size: len(payload), Checksum: crc32.Checksum(payload, wire.Castagnoli)}
	omitted.Cached.Store(&payload)
	c.cached[p], c.order = omitted, append(c.order, p)
	return omitted
}
