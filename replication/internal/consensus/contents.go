package consensus

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/wire"
)

// Every entry and stable value begins with a checksum of its key and its body. Each transaction
// also writes the tally: its own number, and the sum of all those checksums. That shows up a value
// which a bad page hides, and a bad pointer to a page of an earlier transaction, sound in itself.
const (
	entryBucket = "entries"
	valueBucket = "values"
	tallyBucket = "tally"

	checksumSize = 4
)

var (
	buckets  = []string{entryBucket, tallyBucket, valueBucket}
	tallyKey = []byte("tally")
)

// bbolt rewrites its last leaf with every append, and does not split a leaf of
// four keys or fewer however large they are. Left alone, it writes each large
// entry about four times. So entry i is stored under the key i*keysPerEntry, and
// a large write ends in empty spacers, which are then all that the last leaf holds.
const (
	keysPerEntry = 8
	spacers      = 4
	largeWrite   = 8 * limits.KiB
)

func entryKey(index, spacer uint64) []byte { return wire.AppendWord(nil, index*keysPerEntry+spacer) }

type tally struct {
	tx  txID
	sum uint64
}

func (t tally) encode() []byte { return wire.AppendWord(wire.AppendWord(nil, t.tx), t.sum) }

// span is the indexes in the log. Both are zero if it is empty.
type span struct{ first, last uint64 }

func (s span) has(index uint64) bool { return index != 0 && s.first <= index && index <= s.last }

func checksum(key, body []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, wire.Castagnoli), wire.Castagnoli, body)
}

func storedChecksum(value []byte) uint64 { return uint64(binary.BigEndian.Uint32(value)) }

// unchecked is an empty value, to which a body of about size bytes is appended.
func unchecked(size int) []byte { return make([]byte, checksumSize, checksumSize+size) }

func bodyOf(key, value []byte) (body []byte, sound bool) {
	if len(value) < checksumSize {
		return nil, false
	}
	return value[checksumSize:], storedChecksum(value) == uint64(checksum(key, value[checksumSize:]))
}

func encodeEntry(log *raft.Log) []byte {
	const fixedFields = 32
	var appended uint64
	if !log.AppendedAt.IsZero() {
		appended = uint64(log.AppendedAt.UnixNano())
	}
	b := unchecked(fixedFields + len(log.Extensions) + len(log.Data))
	b = wire.AppendWord(wire.AppendUint(wire.AppendUint(b, log.Term), log.Type), appended)
	return append(wire.AppendBytes(b, log.Extensions), log.Data...)
}

// decodeEntry copies what it takes from body.
func decodeEntry(index uint64, body []byte, log *raft.Log) error {
	r := wire.NewReader(body)
	*log = raft.Log{Index: index, Term: wire.Uint[uint64](r), Type: wire.Uint[raft.LogType](r)}
	if appended := wire.Word[uint64](r); appended != 0 {
		log.AppendedAt = time.Unix(0, int64(appended))
	}
	log.Extensions, log.Data = append([]byte(nil), r.Bytes()...), append([]byte(nil), r.Rest()...)
	return r.Finish()
}

// contents is what a file holds, but for the entries themselves.
type contents struct {
	tally  tally
	span   span
	values map[string][]byte
}

// readContents checks every byte of the file that is in use.
func readContents(ctx context.Context, p *pages) (contents, error) {
	var (
		c      = contents{tally: tally{tx: p.tx}, values: map[string][]byte{}}
		stored []byte
	)
	err := p.each(buckets, func(bucket string, key, value []byte) error {
		body, sound := bodyOf(key, value)
		switch {
		case bucket == tallyBucket && bytes.Equal(key, tallyKey):
			stored = value
			return nil
		case bucket == valueBucket && sound:
			c.values[string(key)] = bytes.Clone(body)
		case bucket != entryBucket || len(key) != 8:
			return fmt.Errorf("the value %.30q in %.20q fails its checksum", key, bucket)
		case !sound:
			return fmt.Errorf("entry %d fails its checksum", binary.BigEndian.Uint64(key)/keysPerEntry)
		case len(body) > 0:
			index := binary.BigEndian.Uint64(key) / keysPerEntry
			if c.span.first == 0 {
				c.span.first = index
			} else if index != c.span.last+1 {
				return fmt.Errorf("entry %d is missing", c.span.last+1)
			}
			c.span.last = index
		}
		c.tally.sum += storedChecksum(value)
		return ctx.Err()
	})
	if err == nil && !bytes.Equal(stored, c.tally.encode()) {
		err = errors.New("it does not hold what its last write left there")
	}
	return c, err
}
