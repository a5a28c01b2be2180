package consensus

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/member"
	"github.com/braidmq/braidmq/internal/wire"
)

// Raft's own keys.
const (
	currentTermKey   = "CurrentTerm"
	voteTermKey      = "LastVoteTerm"
	voteCandidateKey = "LastVoteCand"
)

var (
	ownerKey = []byte("braidmq-owner")
	// Raft knows this error by its text.
	errNoValue = errors.New("not found")
)

// Used reports whether this node has ever voted or stored an entry.
func (l *Log) Used() (bool, error) {
	return raft.HasExistingState(l, l, raft.NewDiscardSnapshotStore())
}

// Owner is the ID that Claim stored, or "".
func (l *Log) Owner() (member.ID, error) { return member.ID(l.value(string(ownerKey))), nil }

// Claim ties the log to an ID, so that a log which was lost can be told from one
// which is still empty.
func (l *Log) Claim(id member.ID) error { return l.Set(ownerKey, []byte(id)) }

func (l *Log) value(key string) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return bytes.Clone(l.ledger.values[key])
}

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
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.write(l.ledger.with(string(key), value), nil, func() {})
}

// SetUint64 implements raft.StableStore.
func (l *Log) SetUint64(key []byte, n uint64) error {
	switch string(key) {
	case voteTermKey:
		return l.beginVote(n)
	case currentTermKey:
		l.setTerm(n)
		return nil
	}
	return l.Set(key, wire.AppendWord(nil, n))
}

// beginVote stores a vote's term, and erases the last vote's candidate in the same write. Raft stores
// the new candidate next. If that write never came, the earlier candidate would hold this term's vote,
// whatever its log lacks. On a full disk a node votes for nobody, least of all itself.
func (l *Log) beginVote(term uint64) error {
	if err := l.Full(); err != nil {
		return err
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.write(l.ledger.with(voteTermKey, wire.AppendWord(nil, term)).with(voteCandidateKey, nil), nil, func() {})
}

// setTerm cannot fail, or Raft would panic. A term that cannot be written now goes with the next
// change. That is safe: a node binds itself in a term only by a vote or an entry, each a change.
func (l *Log) setTerm(term uint64) {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	l.ledger = l.ledger.with(currentTermKey, wire.AppendWord(nil, term))
	l.mu.Unlock()
	if l.write(l.ledger, nil, func() {}) != nil { // Full or Failed tells of it
		l.termUnwritten = true
	}
}
