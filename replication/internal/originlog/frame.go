package originlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/wire"
)

// A segment file is named after its first seq and holds frames. A frame is what
// one fsync wrote, so only the very last frame of a log can be torn. Its header is
//
//	first seq (8) | body length (4) | body CRC-32C (4) | header CRC-32C (4)
//
// and its body is entries, each behind its length.
const (
	frameHeaderSize = 20
	segmentExt      = ".log"
)

var errBadFrame = errors.New("bad checksum or length")

// files is where one origin's segments are.
type files struct {
	fs  vfs.FS
	dir string
}

func (f files) segmentPath(first ident.Seq) string {
	return f.fs.PathJoin(f.dir, fmt.Sprintf("%020d%s", first, segmentExt))
}

type frameHeader struct {
	first  ident.Seq
	length int
	sum    uint32
}

func encodeFrame(queue []entry.Batch) []byte {
	size := frameHeaderSize
	for _, batch := range queue {
		size += len(batch.Body)
	}
	frame := slices.Grow(make([]byte, frameHeaderSize), size)
	for _, batch := range queue {
		frame = append(frame, batch.Body...)
	}
	body := frame[frameHeaderSize:]
	binary.BigEndian.PutUint64(frame, uint64(queue[0].First))
	binary.BigEndian.PutUint32(frame[8:], uint32(len(body)))
	binary.BigEndian.PutUint32(frame[12:], crc32.Checksum(body, wire.Castagnoli))
	binary.BigEndian.PutUint32(frame[16:], headerSum(frame, queue[0].Origin.Incarnation))
	return frame
}

// headerSum starts from the incarnation, so that a frame inside somebody's
// payload cannot pass for one of this log.
func headerSum(header []byte, origin ident.Incarnation) uint32 {
	return crc32.Update(uint32(origin), wire.Castagnoli, header[:16])
}

func decodeHeader(b []byte, origin ident.Incarnation) (frameHeader, bool) {
	if len(b) < frameHeaderSize || binary.BigEndian.Uint32(b[16:]) != headerSum(b, origin) {
		return frameHeader{}, false
	}
	return frameHeader{
		first:  ident.Seq(binary.BigEndian.Uint64(b)),
		length: int(binary.BigEndian.Uint32(b[8:])),
		sum:    binary.BigEndian.Uint32(b[12:]),
	}, true
}

// readFrame reads the frame that must start at seq first. Its error is io.EOF at
// a clean end, and wraps errBadFrame if the bytes are there but wrong or short.
func readFrame(r io.Reader, origin ident.Incarnation, first ident.Seq) ([]byte, error) {
	raw := make([]byte, frameHeaderSize)
	if _, err := io.ReadFull(r, raw); err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, err
	}
	header, ok := decodeHeader(raw, origin)
	if !ok || header.first != first {
		return nil, errBadFrame
	}
	body := make([]byte, header.length)
	switch _, err := io.ReadFull(r, body); {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errBadFrame
	case err != nil:
		return nil, err
	case crc32.Checksum(body, wire.Castagnoli) != header.sum:
		return nil, errBadFrame
	}
	return body, nil
}

// reader reads a log's entries in order. Its user knows which are durable, and
// asks for no others.
type reader struct {
	files
	origin ident.Incarnation
	next   ident.Seq
	file   vfs.File
	frame  *wire.Reader
}

func (r *reader) read() ([]byte, error) {
	if r.frame == nil || !r.frame.More() {
		body, err := r.nextFrame()
		if err != nil {
			return nil, fmt.Errorf("read seq %d of the origin log in %s: %w", r.next, r.dir, err)
		}
		r.frame = wire.NewReader(body)
	}
	r.next++
	return r.frame.Bytes(), nil
}

func (r *reader) nextFrame() ([]byte, error) {
	if r.file != nil {
		if body, err := readFrame(r.file, r.origin, r.next); !errors.Is(err, io.EOF) {
			return body, err
		}
		r.close()
	}
	file, err := r.fs.Open(r.segmentPath(r.next))
	if err != nil {
		return nil, err
	}
	r.file = file
	body, err := readFrame(r.file, r.origin, r.next)
	if errors.Is(err, io.EOF) { // a durable entry is missing, which must not read as a clean end
		err = io.ErrUnexpectedEOF
	}
	return body, err
}

func (r *reader) close() {
	if r.file != nil {
		_ = r.file.Close() // nothing was written
		r.file = nil
	}
}
