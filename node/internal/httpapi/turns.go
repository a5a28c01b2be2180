package httpapi

import (
	"context"
	"sync"
)

// turns lines up this node's writers of each topic. Of those that wrote at once, all
// but one would have to write again.
type turns struct {
	mu sync.Mutex
	// lines has only the topics that are being written.
	lines map[string]*line
}

type line struct {
	front  chan struct{}
	length int
}

func (t *turns) take(ctx context.Context, name string) (done func(), _ error) {
	l := t.join(name)
	select {
	case l.front <- struct{}{}:
		return func() { <-l.front; t.leave(name) }, nil
	case <-ctx.Done():
		t.leave(name)
		return nil, context.Cause(ctx)
	}
}

func (t *turns) join(name string) *line {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lines == nil {
		t.lines = map[string]*line{}
	}
	if t.lines[name] == nil {
		t.lines[name] = &line{front: make(chan struct{}, 1)}
	}
	t.lines[name].length++
	return t.lines[name]
}

func (t *turns) leave(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lines[name].length--; t.lines[name].length == 0 {
		delete(t.lines, name)
	}
}
