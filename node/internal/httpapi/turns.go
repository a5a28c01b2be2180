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
	l := t.addUsers(name, 1)
	select {
	case l.front <- struct{}{}:
		return func() { <-l.front; t.addUsers(name, -1) }, nil
	case <-ctx.Done():
		t.addUsers(name, -1)
		return nil, context.Cause(ctx)
	}
}

func (t *turns) addUsers(name string, n int) *line {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lines == nil {
		t.lines = map[string]*line{}
	}
	l := t.lines[name]
	if l == nil {
		l = &line{front: make(chan struct{}, 1)}
		t.lines[name] = l
	}
	if l.length += n; l.length == 0 {
		delete(t.lines, name)
	}
	return l
}
