package messagelog

import (
	"sync"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// largeCache keeps the bodies of over a page that were loaded last. A fleet that fetches one firmware
// image thus shares one copy of it, and one read.
type largeCache struct {
	// loading has a lock for each load that may run at once. A position always uses the same lock,
	// so a second reader of a body waits for the first, and then finds it in the cache.
	loading [limits.LargeReads]sync.Mutex

	mu     sync.Mutex
	bodies map[ident.Position][]byte
	order  []ident.Position // oldest first
	bytes  int
}

// Cached returns the body at p, which has about size bytes. It calls load unless the body is large
// and in the cache. The caller must not change the result.
func (r *Reader) Cached(p ident.Position, size int64, load func() ([]byte, error)) ([]byte, error) {
	c := r.cache
	if size <= limits.PageBytes || c == nil {
		return load()
	}
	loading := &c.loading[p%limits.LargeReads]
	loading.Lock()
	defer loading.Unlock()
	c.mu.Lock()
	body := c.bodies[p]
	c.mu.Unlock()
	if body != nil {
		return body, nil
	}
	body, err := load()
	if err == nil {
		c.add(p, body)
	}
	return body, err
}

// add evicts the oldest bodies until the new one fits. It keeps the new one whatever its size.
func (c *largeCache) add(p ident.Position, body []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.bytes += len(body); c.bytes > limits.LargeBytes && len(c.order) > 0; c.order = c.order[1:] {
		c.bytes -= len(c.bodies[c.order[0]])
		delete(c.bodies, c.order[0])
	}
	c.bodies[p], c.order = body, append(c.order, p)
}
