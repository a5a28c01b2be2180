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

// payloads caches the newest large payloads, so that subscribers that keep up need not read the store.
type payloads struct {
	mu     sync.Mutex
	cached map[ident.Position]*state.Omitted
	order  []ident.Position // oldest first
	bytes  int
}

// OmitPayload returns m, or a copy without its payload if that is over a page. m must be in the
// cluster's log: an island's fork may be gone by the time that the payload is read.
func (h *Hub) OmitPayload(m *state.Message) *state.Message {
	if len(m.Payload) <= limits.PageBytes {
		return m
	}
	light := *m
	light.Properties, light.Payload, light.Omitted = bytes.Clone(m.Properties), nil, h.payloads.add(m.Position, m.Payload)
	return &light
}

// add keeps the newest payload whatever its size.
func (c *payloads) add(p ident.Position, payload []byte) *state.Omitted {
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
	if c.cached == nil {
		c.cached = map[ident.Position]*state.Omitted{}
	}
	c.cached[p], c.order = omitted, append(c.order, p)
	return omitted
}
