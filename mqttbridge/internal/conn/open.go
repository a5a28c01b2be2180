package conn

import "sync"

// openConnections is the connections whose sockets are not yet closed. It is a list
// through the connections themselves, because a map would take several times the memory.
type openConnections struct {
	mu     sync.Mutex
	first  *connection
	closed sync.WaitGroup
}

func (o *openConnections) add(c *connection) {
	o.closed.Add(1)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.first != nil {
		o.first.previous = c
	}
	o.first, c.next = c, o.first
}

func (o *openConnections) remove(c *connection) {
	defer o.closed.Done()
	o.mu.Lock()
	defer o.mu.Unlock()
	if c.previous == nil {
		o.first = c.next
	} else {
		c.previous.next = c.next
	}
	if c.next != nil {
		c.next.previous = c.previous
	}
	c.previous, c.next = nil, nil
}

// endAll returns once all are closed. No add may follow.
func (o *openConnections) endAll(cause error) {
	o.mu.Lock()
	for c := o.first; c != nil; c = c.next {
		c.conn.End(cause)
	}
	o.mu.Unlock()
	o.closed.Wait()
}
