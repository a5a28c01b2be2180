package originlog

import (
	"encoding/binary"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/segment"
)

// A segment file is named after its first seq and holds frames. A frame is what one fsync wrote, so
// only the very last frame of a log can be torn. Its body is entries, each behind its length.
// Its header has the common segment header in the middle:
//
//	first seq (8) | body length (4) | body CRC-32C (4) | header CRC-32C (4)
//
// The header's checksum is seeded with the incarnation, so that a frame of another log that happens
// to be in a payload cannot pass for one of this log.
const (
	bodyHeaderAt    = 8
	headerSumAt     = bodyHeaderAt + segment.HeaderSize
	frameHeaderSize = headerSumAt + 4
)

var naming = segment.Naming{Digits: 20, DataExt: ".log"}

// durableFileName is a file beside the segments that says how far the log was fsynced, in the form
// of the next frame's header. Without it, entries that are cut off or damaged at the end would
// pass for a torn write. It is written before each acknowledgement and never synced: if it
// is old, torn or missing, it only claims less.
const durableFileName = "durable"

func encodeFrame(batches []entry.Batch) []byte {
	parts := append(make([][]byte, 0, 4), make([]byte, frameHeaderSize))
	for _, batch := range batches {
		parts = append(parts, batch.Body)
	}
	frame := slices.Concat(parts...)
	binary.BigEndian.PutUint64(frame, uint64(batches[0].First))
	segment.PutHeader(frame[bodyHeaderAt:], 0, frame[frameHeaderSize:])
	binary.BigEndian.PutUint32(frame[headerSumAt:], segment.Checksum(uint32(batches[0].Origin.Incarnation), frame[:headerSumAt]))
	return frame
}

// firstSeqOf returns the first seq of a frame, if b starts with a sound header of this origin.
func firstSeqOf(b []byte, origin ident.Incarnation) (ident.Seq, bool) {
	if len(b) < frameHeaderSize || binary.BigEndian.Uint32(b[headerSumAt:]) != segment.Checksum(uint32(origin), b[:headerSumAt]) {
		return 0, false
	}
	return ident.Seq(binary.BigEndian.Uint64(b)), true
}
