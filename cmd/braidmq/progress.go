package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"
)

// progress reads until ctx ends, and says once a second how far it has come. It writes whole
// lines, which suit a job's log as well as a terminal.
type progress struct {
	ctx  context.Context
	from io.Reader
	to   io.Writer
	// total is zero if it is not known.
	done, total int64
	said        time.Time
}

func newProgress(ctx context.Context, from io.Reader, to io.Writer) *progress {
	return &progress{ctx: ctx, from: from, to: to, said: time.Now()}
}

func (p *progress) Read(b []byte) (int, error) {
	if err := context.Cause(p.ctx); err != nil {
		return 0, err
	}
	n, err := p.from.Read(b)
	p.done += int64(n)
	if time.Since(p.said) >= time.Second {
		p.said = time.Now()
		line := humanize.IBytes(uint64(p.done))
		if p.total > 0 {
			line += fmt.Sprintf(" of %s (%d%%)", humanize.IBytes(uint64(p.total)), min(100*p.done/p.total, 100))
		}
		fmt.Fprintln(p.to, line)
	}
	return n, err
}
