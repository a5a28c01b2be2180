package originlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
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
	*Dir
	origin ident.Origin
	dir    string
}

// segments lists the first seq of each, in order.
func (f files) segments() (firsts []ident.Seq, _ error) {
	names, err := f.fs.List(f.dir)
	for _, name := range names {
		if number, ok := strings.CutSuffix(name, segmentExt); ok {
			first, err := strconv.ParseUint(number, 10, 63)
			if err != nil || first == 0 || f.segmentPath(ident.Seq(first)) != f.fs.PathJoin(f.dir, name) {
				return nil, fmt.Errorf("%s is not a segment of the origin log: move it away", f.fs.PathJoin(f.dir, name))
			}
			firsts = append(firsts, ident.Seq(first))
		}
	}
	slices.Sort(firsts)
	return firsts, err
}

func (f files) reportGap(first, last ident.Seq) {
	f.logger.Error("the origin log is damaged; these entries are lost unless they were shipped before, and /v1/origins will list the gap",
		"origin", f.origin.String(), "first", uint64(first), "last", uint64(last), "dir", f.dir)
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

// findFrame finds in damaged bytes the next header of a frame that starts above seq.
func findFrame(bad []byte, origin ident.Incarnation, seq ident.Seq) (offset int, _ frameHeader, found bool) {
	for offset := range bad {
		if header, ok := decodeHeader(bad[offset:], origin); ok && header.first > seq {
			return offset, header, true
		}
	}
	return 0, frameHeader{}, false
}
