package membership

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/replication/internal/consensus"
)

// Directory is who this node is, which cluster it belongs to, and where its
// peers were last seen. It is kept in a file, so that a cluster finds itself
// again after a restart with no quorum and no --join.
type Directory struct {
	fs   vfs.FS
	path string

	mu   sync.Mutex
	card card
	// saving guards saved, which is the file's content as last written, or nil if that is unknown.
	saving sync.Mutex
	saved  []byte
}

type card struct {
	Self       member.Peer               `json:"self"`
	Generation ident.Generation          `json:"generation"`
	Peers      map[member.ID]member.Peer `json:"peers"`
	// Founders is set on the founding node, which founds again if it crashed before Raft knew.
	Founders []member.Seat `json:"founders,omitempty"`
	// Former is the generations that restore and recover have taken this node out of.
	Former    []ident.Generation `json:"former,omitempty"`
	Standing  Standing           `json:"standing,omitempty"`
	ClockLead time.Duration      `json:"clock_lead_ns,omitempty"`
	// Claimed says that the node last stopped because another cluster called it as its member.
	Claimed bool `json:"claimed,omitempty"`
}

// joined reports whether the node belongs to a cluster that it did not found.
func (c *card) joined() bool { return c.Generation != 0 && c.Founders == nil }

// Standing is what a node last knew of its own state.
type Standing string

const (
	// Newcomer has never caught up, so its store is no state to serve from.
	Newcomer Standing = ""
	// Mainland has caught up since it was last an island.
	Mainland Standing = "mainland"
	// Island has served on its own, and the cluster may lack some of that.
	Island Standing = "island"
)

// Arrival is how a node was started.
type Arrival struct {
	// Name is empty to mean the stored one, or else the host name.
	Name string
	Addr string
	// Joining says that it was given peers.
	Joining bool
}

// OpenDirectory loads or creates the file at path, for the node whose Raft log is log.
func OpenDirectory(fsys vfs.FS, path string, log *consensus.Log, arrival Arrival) (*Directory, error) {
	used, err := log.Used()
	owner, ownerErr := log.Owner()
	if err := errors.Join(err, ownerErr); err != nil {
		return nil, fmt.Errorf("read the Raft log: %w", err)
	}
	name := arrival.Name
	d := &Directory{fs: fsys, path: path}
	stored, err := fsutil.ReadFile(fsys, path)
	if err == nil {
		err = d.card.decode(stored)
	}
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case errors.Is(err, errChecksum):
		return nil, damage.In(path, err)
	case missing && used:
		return nil, damage.In(path, errors.New("it is missing, and with it this node's identity"))
	case err != nil && !missing:
		return nil, fmt.Errorf("read this node's identity from %s: %w", path, err)
	}
	was := d.card.Self.ID.Name()
	if name = cmp.Or(name, was); name == "" {
		if name, err = os.Hostname(); err != nil {
			return nil, fmt.Errorf("no host name to use as the node id, so give --node-id: %w", err)
		}
	}
	if err := member.CheckName(name); err != nil {
		return nil, err
	}
	if used && name != was {
		return nil, fmt.Errorf("the data directory belongs to node %q, not %q: fix --node-id or --data", was, name)
	}
	switch sameLog := owner == d.card.Self.ID; {
	case used && !sameLog:
		return nil, fmt.Errorf("%s is node %s's and the Raft log is node %s's: the data directory is mixed from two", path, d.card.Self.ID, owner)
	case used:
		d.card.Founders = nil
	case !sameLog || name != was || !arrival.Joining && !d.card.joined():
		// A log that was lost took its votes with it, so its ID is never used again.
		// One that is merely empty keeps its ID: other founders may be counting on it.
		d.card = card{Self: member.Peer{ID: member.NewID(name)}}
		if err := log.Claim(d.card.Self.ID); err != nil {
			return nil, fmt.Errorf("write the Raft log: %w", err)
		}
	}
	if d.card.Peers == nil {
		d.card.Peers = map[member.ID]member.Peer{}
	}
	d.card.Self.Addr = arrival.Addr
	d.card.Self.Boot++
	return d, d.save()
}

// Self is this run of this node.
func (d *Directory) Self() member.Peer { return d.card.Self }

// Generation is the cluster that this node belongs to, or zero.
func (d *Directory) Generation() ident.Generation {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.card.Generation
}

// Standing outlasts a restart.
func (d *Directory) Standing() Standing { return d.current().Standing }

// SetStanding holds even if it cannot be saved, which the agent then tries again.
func (d *Directory) SetStanding(s Standing) error { return d.update(func(c *card) { c.Standing = s }) }

// ClockLead is how far this node's clock was last found to be ahead of the cluster's.
func (d *Directory) ClockLead() time.Duration { return d.current().ClockLead }

// SetClockLead is saved as SetStanding is.
func (d *Directory) SetClockLead(lead time.Duration) error {
	return d.update(func(c *card) { c.ClockLead = lead })
}

func (d *Directory) setClaimed(claimed bool) error {
	return d.update(func(c *card) { c.Claimed = claimed })
}

// Addr is the last known address of a node, or "".
func (d *Directory) Addr(id member.ID) string {
	if id == d.card.Self.ID {
		return d.card.Self.Addr
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.card.Peers[id].Addr
}

// Learn notes a peer's address, unless a later run of it is known.
func (d *Directory) Learn(p member.Peer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p.ID != d.card.Self.ID && p.Boot > d.card.Peers[p.ID].Boot {
		d.card.Peers[p.ID] = p
	}
}

func (d *Directory) peers() map[member.ID]member.Peer {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.card.Peers)
}

func (d *Directory) forget(id member.ID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.card.Peers, id)
}

// adopt ties the node to a cluster.
func (d *Directory) adopt(generation ident.Generation, founders []member.Seat) error {
	return d.update(func(c *card) { c.Generation, c.Founders = generation, founders })
}

func (d *Directory) peer(id member.ID) member.Peer { return member.Peer{ID: id, Addr: d.Addr(id)} }

// current returns a copy of the content. The caller must not use its map of peers.
func (d *Directory) current() card {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.card
}

// update changes the content and saves it. The change holds in memory even if the write fails.
func (d *Directory) update(change func(*card)) error {
	d.mu.Lock()
	change(&d.card)
	d.mu.Unlock()
	return d.save()
}

func (d *Directory) save() error {
	d.saving.Lock()
	defer d.saving.Unlock()
	d.mu.Lock()
	encoded, err := d.card.encode()
	d.mu.Unlock()
	if err == nil && !bytes.Equal(encoded, d.saved) {
		d.saved, err = nil, fsutil.WriteFile(d.fs, d.path, encoded)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", d.path, err)
	}
	d.saved = encoded
	return nil
}

// Secede gives a stopped node a generation of its own. From then on, no node of the former
// one gets past a handshake with it, or can make it exit.
func (d *Directory) Secede(former ident.Generation) error {
	return d.update(func(c *card) {
		c.Generation, c.Former, c.Founders = ident.NewGeneration(), append(c.Former, former), nil
		c.Peers, c.Standing = map[member.ID]member.Peer{}, Mainland
	})
}

// hasLeft reports whether this node was restored or recovered from that generation.
func (d *Directory) hasLeft(generation ident.Generation) bool {
	return slices.Contains(d.card.Former, generation)
}

var errChecksum = errors.New("it fails its checksum")

// withChecksum opens a JSON object with a checksum of every byte of its rest.
func withChecksum(rest []byte) []byte {
	return fmt.Appendf(nil, "{\n  \"checksum\": \"%08x\",%s", crc32.Checksum(rest, wire.Castagnoli), rest)
}

func (c *card) encode() ([]byte, error) {
	object, err := json.MarshalIndent(c, "", "  ")
	return withChecksum(append(bytes.TrimPrefix(object, []byte("{")), '\n')), err
}

func (c *card) decode(stored []byte) error {
	if _, rest, _ := bytes.Cut(stored, []byte(",")); !bytes.Equal(stored, withChecksum(rest)) {
		return errChecksum
	}
	return json.Unmarshal(stored, c)
}
