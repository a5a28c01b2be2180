package budget

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

// These errors mean that the node, and not the client, made an upload fail.
var (
	ErrTimeout = errors.New("this node has too many large uploads under way")
	ErrSpool   = errors.New("this node cannot keep the upload on its disk")
)

// File is an empty temporary file, which Close removes.
type File interface {
	io.Writer
	io.ReaderAt
	io.Closer
}

// spool keeps most of a Budget's uploads on disk until they are whole. Slow clients then take no
// memory from others, and fast ones that wait for the cluster take little.
type spool struct {
	newFile func() (File, error)
	// direct is the memory for uploads that skip the disk, which they do only if some is free at once.
	// loaded is the memory for uploads that are read back from their files.
	direct, loaded *Budget
}

// NewSpooling returns a Budget of size bytes, of which only limits.DirectBytes and
// limits.LoadedBytes are in memory. If newFile fails, the upload waits for memory instead.
func NewSpooling(size int, newFile func() (File, error)) *Budget {
	b := New(size)
	b.spool = &spool{newFile: newFile, direct: New(limits.DirectBytes), loaded: New(limits.LoadedBytes)}
	return b
}

// Upload is a packet or a body that has begun to arrive.
type Upload struct {
	From io.Reader
	// Size is the length of From. If SizeUnknown is set, it is only a limit.
	Size        int
	SizeUnknown bool
	// Evict must make a read of From fail, and lead to the release of the Hold. See Take.
	Evict func()
	// Timeout, if not zero, limits each wait for the budget. The error is then ErrTimeout.
	Timeout time.Duration
}

func (u Upload) take(ctx context.Context, from *Budget) (*Hold, error) {
	if u.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, u.Timeout, ErrTimeout)
		defer cancel()
	}
	return from.Take(ctx, u.Size, u.Evict)
}

// Read waits for a share of the budget, and reads an upload. The caller releases the Hold, whose clock
// is stopped, once it no longer needs the bytes. ctx ends the waits for the budget, but not the reading.
func (b *Budget) Read(ctx context.Context, u Upload) (_ []byte, _ *Hold, err error) {
	h, err := u.take(ctx, b)
	if err != nil {
		return nil, nil, err
	}
	u.From = creditingReader{u.From, h}
	var whole []byte
	if b.spool == nil {
		whole, err = u.readAll()
	} else {
		whole, err = b.spool.read(ctx, u, h)
	}
	if err != nil {
		h.Release()
		return nil, nil, err
	}
	h.StopClock()
	return whole, h, nil
}

func (s *spool) read(ctx context.Context, u Upload, h *Hold) ([]byte, error) {
	h.memory = s.direct.tryTake(u.Size)
	if h.memory != nil {
		return u.readAll()
	}
	file, err := s.newFile()
	if err != nil {
		if err := s.awaitMemory(ctx, u, h); err != nil {
			return nil, err
		}
		h.StartClock()
		return u.readAll()
	}
	defer file.Close()
	// The buffer is an eighth of the upload at most, unless a small packet may take more anyway.
	buffer := make([]byte, max(limits.SmallPacketBytes, min(u.Size/8, 128*limits.KiB)))
	size, err := io.CopyBuffer(spoolWriter{file}, u.limited(), buffer)
	if err != nil || !u.SizeUnknown && int(size) < u.Size {
		return nil, cmp.Or(err, io.ErrUnexpectedEOF)
	}
	u.Size = int(size)
	if err := s.awaitMemory(ctx, u, h); err != nil {
		return nil, err
	}
	whole := make([]byte, size)
	if n, err := file.ReadAt(whole, 0); n < len(whole) {
		return nil, fmt.Errorf("%w: %w", ErrSpool, err)
	}
	return whole, nil
}

func (s *spool) awaitMemory(ctx context.Context, u Upload, h *Hold) (err error) {
	h.StopClock()
	h.memory, err = u.take(ctx, s.loaded)
	h.StopClock()
	return err
}

// limited allows one byte more if the size is unknown, so that From can report an upload that is too long.
func (u Upload) limited() io.Reader {
	if u.SizeUnknown {
		u.Size++
	}
	return io.LimitReader(u.From, int64(u.Size))
}

func (u Upload) readAll() ([]byte, error) {
	if u.SizeUnknown {
		return io.ReadAll(u.limited())
	}
	whole := make([]byte, u.Size)
	_, err := io.ReadFull(u.From, whole)
	return whole, err
}

type creditingReader struct {
	io.Reader
	hold *Hold
}

func (p creditingReader) Read(b []byte) (int, error) {
	n, err := p.Reader.Read(b)
	p.hold.Moved(n)
	return n, err
}

// spoolWriter wraps the file's errors in ErrSpool, so that they are not blamed on the client.
type spoolWriter struct{ io.Writer }

func (w spoolWriter) Write(b []byte) (int, error) {
	n, err := w.Writer.Write(b)
	if err != nil {
		err = fmt.Errorf("%w: %w", ErrSpool, err)
	}
	return n, err
}
