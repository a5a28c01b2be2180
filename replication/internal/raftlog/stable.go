package raftlog

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"maps"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/segment"
)

// The keys under which Raft stores its term and its vote.
const (
	CurrentTermKey   = "CurrentTerm"
	voteTermKey      = "LastVoteTerm"
	voteCandidateKey = "LastVoteCand"
)

const ownerKey = "braidmq-owner"

// errNoValue has the text by which Raft recognizes a missing key.
var errNoValue = errors.New("not found")

type stable struct {
	// version rises with each write.
	version uint64
	// start is the first record that the log needs. The segment log reaches at least to end.
	start, end segment.Address
	values     map[string][]byte
}

func (s stable) encode() []byte {
	b := wire.AppendUint(wire.AppendUint(wire.AppendUint(make([]byte, crc32.Size), s.version), s.start), s.end)
	b = wire.AppendUint(b, uint64(len(s.values)))
	for key, value := range s.values {
		b = wire.AppendBytes(wire.AppendBytes(b, key), value)
	}
	binary.BigEndian.PutUint32(b, crc32.Checksum(b[crc32.Size:], wire.Castagnoli))
	return b
}

func decodeStable(b []byte) (stable, error) {
	if len(b) < crc32.Size || binary.BigEndian.Uint32(b) != crc32.Checksum(b[crc32.Size:], wire.Castagnoli) {
		return stable{}, errors.New("the checksum is wrong")
	}
	r := wire.NewReader(b[crc32.Size:])
	s := stable{wire.Uint[uint64](r), wire.Uint[segment.Address](r), wire.Uint[segment.Address](r), readValues(r)}
	return s, r.Finish()
}

func readValues(r *wire.Reader) map[string][]byte {
	values := map[string][]byte{}
	for range wire.Uint[uint8](r) {
		key := r.Text()
		values[key] = r.Bytes()
	}
	return values
}

func (s stable) with(changes map[string][]byte) stable {
	values := map[string][]byte{}
	maps.Copy(values, s.values)
	maps.Copy(values, changes)
	s.values = values
	return s
}

func readStable(path string) (stable, error) {
	b, err := openBolt(path, true)
	if err != nil {
		return stable{}, err
	}
	s, err := b.read()
	return s, errors.Join(err, b.close())
}

func (l *Log) stored() stable {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stable
}

// store writes the stable store with these changes, and returns the start that it has written.
// Readers see the new values only once the segments have a record of this write, because only from then on
// would Open notice an older copy of the file.
func (l *Log) store(changes map[string][]byte) (start segment.Address, _ error) {
	l.storing.Lock()
	defer l.storing.Unlock()
	if err := l.checkStable(); err != nil {
		return 0, err
	}
	l.mu.Lock()
	next := l.stable.with(changes)
	next.version, next.start, next.end = next.version+1, l.index.start(), l.segments.End()
	l.mu.Unlock()
	if err := l.afterWrite(l.bolt.write(next)); err != nil {
		return 0, err
	}
	l.mu.Lock()
	l.stable.version = next.version
	l.mu.Unlock()
	if err := l.recordVersion(); err != nil {
		return 0, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stable = next
	l.termUnwritten.Store(false)
	return next.start, nil
}

// recordVersion appends a record that has only the stable store's version.
func (l *Log) recordVersion() error {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.write(l.entryRange(), nil)
}

// checkStable fails the Log unless bbolt reads what the last write left. Its caller holds storing.
func (l *Log) checkStable() error {
	if err := l.Err(); err != nil {
		return err
	}
	s, err := l.bolt.read()
	if err == nil && s.version != l.stored().version {
		err = damaged(l.path, "it does not hold what its last write left there")
	}
	if err != nil {
		return l.fail(err)
	}
	return nil
}

// Used reports whether this node has ever voted or stored an entry.
func (l *Log) Used() bool {
	term, _ := l.GetUint64([]byte(CurrentTermKey)) // This is zero in a new log.
	return term > 0 || l.Last() > 0
}

// Owner is the ID that Claim stored, or "".
func (l *Log) Owner() member.ID { return member.ID(l.value(ownerKey)) }

// Claim stores the ID of the node that owns the log, so that a lost log can be told from an empty one.
func (l *Log) Claim(id member.ID) error { return l.Set([]byte(ownerKey), []byte(id)) }

func (l *Log) value(key string) []byte { return bytes.Clone(l.stored().values[key]) }

// Get implements raft.StableStore.
func (l *Log) Get(key []byte) ([]byte, error) {
	if value := l.value(string(key)); value != nil {
		return value, nil
	}
	return nil, errNoValue
}

// GetUint64 implements raft.StableStore.
func (l *Log) GetUint64(key []byte) (uint64, error) {
	value, err := l.Get(key)
	if err != nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(value), nil
}

// Set implements raft.StableStore.
func (l *Log) Set(key, value []byte) error {
	_, err := l.store(map[string][]byte{string(key): bytes.Clone(value)})
	return err
}

// SetUint64 implements raft.StableStore.
func (l *Log) SetUint64(key []byte, n uint64) error {
	switch string(key) {
	case voteTermKey:
		return l.beginVote(n)
	case CurrentTermKey:
		l.setTerm(n)
		return nil
	}
	return l.Set(key, wire.AppendWord(nil, n))
}

// beginVote stores a vote's term, and erases the last vote's candidate in the same write. Raft stores the new candidate
// in a second write. Without the erasure, a crash between the two would give this term's vote to the earlier candidate.
// On a full disk a node does not vote, not even for itself.
func (l *Log) beginVote(term uint64) error {
	if err := l.Full(); err != nil {
		return err
	}
	_, err := l.store(map[string][]byte{voteTermKey: wire.AppendWord(nil, term), voteCandidateKey: nil})
	return err
}

// setTerm returns no error, because Raft would panic. A term that cannot be written now is written
// with the next vote or entry. That is safe, since a node promises nothing in a term except by those.
func (l *Log) setTerm(term uint64) {
	l.storing.Lock()
	l.mu.Lock()
	l.stable = l.stable.with(map[string][]byte{CurrentTermKey: wire.AppendWord(nil, term)})
	l.termUnwritten.Store(true)
	l.mu.Unlock()
	l.storing.Unlock()
	_ = l.storeTerm() // Full or Err reports an error.
}

func (l *Log) storeTerm() (err error) {
	if l.termUnwritten.Load() {
		_, err = l.store(nil)
	}
	return err
}

// Snapshot is all that is stored of a snapshot: a note that the node's store is durable up to it.
type Snapshot struct {
	Meta raft.SnapshotMeta `json:"meta"`
	// Applied is the store's applied index. It covers every command up to Meta.Index, and may be higher.
	Applied ident.Index `json:"applied"`
	// Installed says that the snapshot came from a leader, so the log starts after it.
	Installed bool `json:"installed"`
}

const snapshotKey = "braidmq-snapshot"

// LastSnapshot is what SetLastSnapshot stored, or the zero Snapshot.
func (l *Log) LastSnapshot() (Snapshot, error) { return snapshotIn(l.stored().values) }

func snapshotIn(values map[string][]byte) (s Snapshot, err error) {
	if encoded := values[snapshotKey]; encoded != nil {
		err = json.Unmarshal(encoded, &s)
	}
	return s, err
}

// SetLastSnapshot writes s to the stable store.
func (l *Log) SetLastSnapshot(s Snapshot) error {
	encoded, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return l.Set([]byte(snapshotKey), encoded)
}
