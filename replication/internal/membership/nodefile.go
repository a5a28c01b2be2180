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
	info nodeInfo
	// saving guards saved, which is the file's content as last written, or nil if that is unknown.
	saving sync.Mutex
	saved  []byte
}

type nodeInfo struct {
	Self       member.Peer               `json:"self"`
	Generation ident.Generation          `json:"generation"`
	Peers      map[member.ID]member.Peer `json:"peers"`
	// Founders is set on the founding node, which founds again if it crashed before Raft knew.
	Founders []member.Seat `json:"founders,omitempty"`
	// Former is the generations that restore and recover have taken this node out of.
	Former    []ident.Generation `json:"former,omitempty"`
	SyncState Standing           `json:"standing,omitempty"`
	ClockLead time.Duration      `json:"clock_lead_ns,omitempty"`
	// Claimed says that the node last stopped because another cluster called it as its member.
	Claimed bool `json:"claimed,omitempty"`
}

// joined reports whether the node belongs to a cluster that it did not found.
func (info *nodeInfo) joined() bool { return info.Generation != 0 && info.Founders == nil }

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
func OpenDirectory(fsys vfs.FS, path string, log *consensus.Log, options Arrival) (*Directory, error) {
	used, err := log.Used()
	owner, ownerErr := log.Owner()
	if err := errors.Join(err, ownerErr); err != nil {
		return nil, fmt.Errorf("read the Raft log: %w", err)
	}
	name := options.Name
	f := &Directory{fs: fsys, path: path}
	stored, err := fsutil.ReadFile(fsys, path)
	if err == nil {
		err = f.info.decode(stored)
	}
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case errors.Is(err, errChecksum):
		return nil, damage.In(path, err)
	case missing && used:
		return nil, damage.In(path, errors.New("it is missing, and with it this node's identity"))
	case err != nil && !missing:
		return nil, fmt.Errorf("read this node's identity from %s: %w", path, err)
	}
	storedName := f.info.Self.ID.Name()
	if name = cmp.Or(name, storedName); name == "" {
		if name, err = os.Hostname(); err != nil {
			return nil, fmt.Errorf("no host name to use as the node id, so give --node-id: %w", err)
		}
	}
	if err := member.CheckName(name); err != nil {
		return nil, err
	}
	if used && name != storedName {
		return nil, fmt.Errorf("the data directory belongs to node %q, not %q: fix --node-id or --data", storedName, name)
	}
	switch sameLog := owner == f.info.Self.ID; {
	case used && !sameLog:
		return nil, fmt.Errorf("%s is node %s's and the Raft log is node %s's: the data directory is mixed from two", path, f.info.Self.ID, owner)
	case used:
		f.info.Founders = nil
	case !sameLog || name != storedName || !options.Joining && !f.info.joined():
		// A log that was lost took its votes with it, so its ID is never used again.
		// One that is merely empty keeps its ID: other founders may be counting on it.
		f.info = nodeInfo{Self: member.Peer{ID: member.NewID(name)}}
		if err := log.Claim(f.info.Self.ID); err != nil {
			return nil, fmt.Errorf("write the Raft log: %w", err)
		}
	}
	if f.info.Peers == nil {
		f.info.Peers = map[member.ID]member.Peer{}
	}
	f.info.Self.Addr = options.Addr
	f.info.Self.Boot++
	return f, f.save()
}

// Self is this run of this node.
func (f *Directory) Self() member.Peer { return f.info.Self }

// Generation is the cluster that this node belongs to, or zero.
func (f *Directory) Generation() ident.Generation {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.info.Generation
}

// Standing outlasts a restart.
func (f *Directory) Standing() Standing { return f.current().SyncState }

// SetStanding holds even if it cannot be saved, which the agent then tries again.
func (f *Directory) SetStanding(s Standing) error {
	return f.update(func(info *nodeInfo) { info.SyncState = s })
}

// ClockLead is how far this node's clock was last found to be ahead of the cluster's.
func (f *Directory) ClockLead() time.Duration { return f.current().ClockLead }

// SetClockLead is saved as SetStanding is.
func (f *Directory) SetClockLead(lead time.Duration) error {
	return f.update(func(info *nodeInfo) { info.ClockLead = lead })
}

func (f *Directory) setClaimed(claimed bool) error {
	return f.update(func(info *nodeInfo) { info.Claimed = claimed })
}

// Addr is the last known address of a node, or "".
func (f *Directory) Addr(id member.ID) string {
	if id == f.info.Self.ID {
		return f.info.Self.Addr
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.info.Peers[id].Addr
}

// Learn notes a peer's address, unless a later run of it is known.
func (f *Directory) Learn(p member.Peer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p.ID != f.info.Self.ID && p.Boot > f.info.Peers[p.ID].Boot {
		f.info.Peers[p.ID] = p
	}
}

func (f *Directory) peers() map[member.ID]member.Peer {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.info.Peers)
}

func (f *Directory) forget(id member.ID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.info.Peers, id)
}

// setGeneration ties the node to a cluster.
func (f *Directory) setGeneration(generation ident.Generation, founders []member.Seat) error {
	return f.update(func(info *nodeInfo) { info.Generation, info.Founders = generation, founders })
}

func (f *Directory) peer(id member.ID) member.Peer { return member.Peer{ID: id, Addr: f.Addr(id)} }

// current returns a copy of the content. The caller must not use its map of peers.
func (f *Directory) current() nodeInfo {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.info
}

// update changes the content and saves it. The change holds in memory even if the write fails.
func (f *Directory) update(change func(*nodeInfo)) error {
	f.mu.Lock()
	change(&f.info)
	f.mu.Unlock()
	return f.save()
}

func (f *Directory) save() error {
	f.saving.Lock()
	defer f.saving.Unlock()
	f.mu.Lock()
	encoded, err := f.info.encode()
	f.mu.Unlock()
	if err == nil && !bytes.Equal(encoded, f.saved) {
		f.saved, err = nil, fsutil.WriteFile(f.fs, f.path, encoded)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", f.path, err)
	}
	f.saved = encoded
	return nil
}

// Secede gives a stopped node a generation of its own. From then on, no node of the former
// one gets past a handshake with it, or can make it exit.
func (f *Directory) Secede(former ident.Generation) error {
	return f.update(func(info *nodeInfo) {
		info.Generation, info.Former, info.Founders = ident.NewGeneration(), append(info.Former, former), nil
		info.Peers, info.SyncState = map[member.ID]member.Peer{}, Mainland
	})
}

// isFormerGeneration reports whether this node was restored or recovered from that generation.
func (f *Directory) isFormerGeneration(generation ident.Generation) bool {
	return slices.Contains(f.info.Former, generation)
}

var errChecksum = errors.New("it fails its checksum")

// withChecksum opens a JSON object with a checksum of every byte of its rest.
func withChecksum(rest []byte) []byte {
	return fmt.Appendf(nil, "{\n  \"checksum\": \"%08x\",%s", crc32.Checksum(rest, wire.Castagnoli), rest)
}

func (info *nodeInfo) encode() ([]byte, error) {
	object, err := json.MarshalIndent(info, "", "  ")
	return withChecksum(append(bytes.TrimPrefix(object, []byte("{")), '\n')), err
}

func (info *nodeInfo) decode(stored []byte) error {
	if _, rest, _ := bytes.Cut(stored, []byte(",")); !bytes.Equal(stored, withChecksum(rest)) {
		return errChecksum
	}
	return json.Unmarshal(stored, info)
}
