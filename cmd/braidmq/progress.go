package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"
)

// progressReader reads until ctx ends, and says once a second how far it has come. It writes whole
// lines, which suit a job's log as well as a terminal.
type progressReader struct {
	ctx  context.Context
	from io.Reader
	to   io.Writer
	// total is zero if it is not known.
	done, total int64
	lastReport  time.Time
}

func newProgressReader(ctx context.Context, from io.Reader, to io.Writer) *progressReader {
	return &progressReader{ctx: ctx, from: from, to: to, lastReport: time.Now()}
}

func (p *progressReader) Read(b []byte) (int, error) {
	if err := context.Cause(p.ctx); err != nil {
		return 0, err
	}
	n, err := p.from.Read(b)
	p.done += int64(n)
	if time.Since(p.lastReport) >= time.Second {
		p.lastReport = time.Now()
		line := humanize.IBytes(uint64(p.done))
		if p.total > 0 {
			line += fmt.Sprintf(" of %s (%d%%)", humanize.IBytes(uint64(p.total)), min(100*p.done/p.total, 100))
		}
		fmt.Fprintln(p.to, line)
	}
	return n, err
}
