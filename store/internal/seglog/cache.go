package seglog

import (
	"sync"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// largeCache keeps the records over a page that were read last. A fleet that fetches one firmware
// image thus shares one copy of it, and one read.
type largeCache struct {
	// reading has a lock for each read that may be under way, chosen by position.
	reading [limits.LargeReads]sync.Mutex

	mu     sync.Mutex
	bodies map[ident.Position][]byte
	order  []ident.Position // oldest first
	bytes  int
}

// Shared returns the body at p, which has about size bytes and which nobody may change. load reads it.
func (r *Reader) Shared(p ident.Position, size int64, load func() ([]byte, error)) ([]byte, error) {
	if size <= limits.PageBytes {
		return load()
	}
	c := &r.log.large
	turn := &c.reading[p%limits.LargeReads]
	turn.Lock()
	defer turn.Unlock()
	c.mu.Lock()
	body := c.bodies[p]
	c.mu.Unlock()
	if body != nil {
		return body, nil
	}
	body, err := load()
	if err == nil {
		c.keep(p, body)
	}
	return body, err
}

// keep holds the newest body whatever its size.
func (c *largeCache) keep(p ident.Position, body []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.bytes += len(body); c.bytes > limits.LargeBytes && len(c.order) > 0; c.order = c.order[1:] {
		c.bytes -= len(c.bodies[c.order[0]])
		delete(c.bodies, c.order[0])
	}
	if c.bodies == nil {
		c.bodies = map[ident.Position][]byte{}
	}
	c.bodies[p], c.order = body, append(c.order, p)
}
