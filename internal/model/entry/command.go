package entry

import (
	"errors"
	"fmt"
	"iter"
	"math"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Command is one step of a commit: one of the types that readCommand lists.
type Command interface {
	// Append appends the command's encoding.
	Append(b []byte) []byte
}

// These numbers are stored.
const (
	kindBatch       kind = 1
	kindSeal        kind = 2
	kindBarrier     kind = 3
	kindTick        kind = 4
	kindDeclareLost kind = 5
	kindFloor       kind = 6
	kindSweep       kind = 7
	kindDelete      kind = 8
	kindUpgrade     kind = 9
	kindSkip        kind = 10
)

// Batch is Count consecutive entries of one origin. The first has the seq First.
type Batch struct {
	Origin ident.Origin
	First  ident.Seq
	Count  uint32
	// Body is the encoded entries, each preceded by its length.
	Body []byte
}

// Add appends an encoded entry.
func (b *Batch) Add(encoded []byte) {
	b.Body = wire.AppendBytes(b.Body, encoded)
	b.Count++
}

// Last returns the seq of the last entry.
func (b Batch) Last() ident.Seq { return b.First + ident.Seq(b.Count) - 1 }

// Entries yields each encoded entry with its seq.
func (b Batch) Entries() iter.Seq2[ident.Seq, []byte] {
	return func(yield func(ident.Seq, []byte) bool) {
		r := wire.NewReader(b.Body)
		for seq := b.First; r.More(); seq++ {
			if !yield(seq, r.Bytes()) {
				return
			}
		}
	}
}

// Check decodes every entry. The leader calls it first, because an unreadable entry in the log would stop every node.
func (b Batch) Check() error {
	if b.First == 0 || b.First > math.MaxInt64 {
		return fmt.Errorf("batch of %s starts at seq %d", b.Origin, b.First)
	}
	count, decoder := uint32(0), Decoder{}
	for seq, encoded := range b.Entries() {
		if _, err := decoder.Decode(encoded, b.Origin.Incarnation); err != nil {
			return fmt.Errorf("seq %d of %s: %w", seq, b.Origin, err)
		}
		count++
	}
	if count != b.Count {
		return fmt.Errorf("batch of %s has %d entries but claims %d", b.Origin, count, b.Count)
	}
	return nil
}

// Append implements Command.
func (b Batch) Append(out []byte) []byte { return append(b.AppendHeader(out), b.Body...) }

// AppendHeader appends the part of the batch's encoding that precedes its Body.
func (b Batch) AppendHeader(out []byte) []byte {
	out = appendOrigin(wire.AppendUint(out, kindBatch), b.Origin)
	out = wire.AppendUint(out, b.First)
	out = wire.AppendUint(out, b.Count)
	return wire.AppendUint(out, uint64(len(b.Body)))
}

// Seal ends an origin for good. It ends that origin's connections, and no later entry of it is applied.
type Seal struct {
	Origin ident.Origin
	// Last is the highest seq that the origin is known to have written, or zero.
	Last ident.Seq
	// DelaysDisconnects ends the connections only after ruleset.DisconnectDelayMillis. A node that has restarted as an
	// island sets it, to have time to ship the wills of those connections itself.
	DelaysDisconnects bool
}

// Append implements Command.
func (s Seal) Append(b []byte) []byte {
	return wire.AppendFlags(wire.AppendUint(appendOrigin(wire.AppendUint(b, kindSeal), s.Origin), s.Last), s.DelaysDisconnects)
}

// Barrier changes nothing. A node that has applied its own has applied all that was committed before it asked.
type Barrier struct{}

// Append implements Command.
func (Barrier) Append(b []byte) []byte { return wire.AppendUint(b, kindBarrier) }

// Tick makes apply handle the deadlines that have passed by the commit's time.
type Tick struct{}

// Append implements Command.
func (Tick) Append(b []byte) []byte { return wire.AppendUint(b, kindTick) }

// DeclareLost ends the connections of an origin whose node has missed its heartbeats. Unlike a Seal, it lets the origin
// ship the rest of its log if it returns. It also spares connections that survive a cut-off and have no will.
type DeclareLost struct{ Origin ident.Origin }

// Append implements Command.
func (l DeclareLost) Append(b []byte) []byte {
	return appendOrigin(wire.AppendUint(b, kindDeclareLost), l.Origin)
}

// Delete ends a session, and its connection if it has one, at an operator's request.
type Delete struct {
	Client string
	// FirstEpoch identifies the session, so that a resume does not escape the delete, and a new session does.
	FirstEpoch ident.Epoch
}

// Append implements Command.
func (d Delete) Append(b []byte) []byte {
	return AppendEpoch(wire.AppendBytes(wire.AppendUint(b, kindDelete), d.Client), d.FirstEpoch)
}

// Upgrade raises the rules level. The commands that follow it are applied by the new rules.
type Upgrade struct{ To ident.RulesLevel }

// Append implements Command.
func (u Upgrade) Append(b []byte) []byte {
	return wire.AppendUint(wire.AppendUint(b, kindUpgrade), u.To)
}

// Skip says that the leader did not see the time pass between From and this commit, so it must not expire sessions or
// age history. It needs rules level 2, and must come first in its commit.
type Skip struct {
	From ident.CommitTime
	// Downtime means that the time may really have passed, while the cluster was down. Otherwise the clocks jumped.
	Downtime bool
}

// Append implements Command.
func (s Skip) Append(b []byte) []byte {
	return wire.AppendFlags(wire.AppendUint(wire.AppendUint(b, kindSkip), s.From), s.Downtime)
}

// DecodeCommand reads exactly one command.
func DecodeCommand(b []byte) (Command, error) {
	r := wire.NewReader(b)
	command := readCommand(r)
	return command, r.Finish()
}

func readCommand(r *wire.Reader) Command {
	switch k := wire.Uint[kind](r); k {
	case kindBatch:
		return Batch{Origin: readOrigin(r), First: wire.Uint[ident.Seq](r), Count: wire.Uint[uint32](r), Body: r.Bytes()}
	case kindSeal:
		seal := Seal{Origin: readOrigin(r), Last: wire.Uint[ident.Seq](r)}
		r.Flags(&seal.DelaysDisconnects)
		return seal
	case kindBarrier:
		return Barrier{}
	case kindTick:
		return Tick{}
	case kindDeclareLost:
		return DeclareLost{Origin: readOrigin(r)}
	case kindFloor:
		return Floor{To: ReadCutPoint(r)}
	case kindSweep:
		return readSweep(r)
	case kindDelete:
		return Delete{Client: r.Text(), FirstEpoch: ReadEpoch(r)}
	case kindUpgrade:
		return Upgrade{To: wire.Uint[ident.RulesLevel](r)}
	case kindSkip:
		skip := Skip{From: wire.Uint[ident.CommitTime](r)}
		r.Flags(&skip.Downtime)
		return skip
	default:
		r.Fail(fmt.Errorf("unknown command kind %d", k))
		return nil
	}
}

func appendOrigin(b []byte, o ident.Origin) []byte {
	return wire.AppendWord(wire.AppendBytes(b, o.Node), o.Incarnation)
}

func readOrigin(r *wire.Reader) ident.Origin {
	return ident.Origin{Node: r.Text(), Incarnation: wire.Word[ident.Incarnation](r)}
}

// Commit is the content of one Raft entry: the leader's time, and the commands that it ordered in one round.
type Commit struct {
	Time     ident.CommitTime
	Commands []Command
}

// BeginCommit appends the start of a commit. The caller appends the encoded commands.
func BeginCommit(b []byte, t ident.CommitTime) []byte { return wire.AppendUint(b, t) }

// DecodeCommit reads a commit. The bodies of its batches alias b.
func DecodeCommit(b []byte) (Commit, error) {
	r := wire.NewReader(b)
	commit := Commit{Time: wire.Uint[ident.CommitTime](r)}
	for r.More() {
		commit.Commands = append(commit.Commands, readCommand(r))
	}
	if len(commit.Commands) == 0 {
		r.Fail(errors.New("commit has no command"))
	}
	return commit, r.Finish()
}
