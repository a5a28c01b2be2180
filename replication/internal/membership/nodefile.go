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
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
)

// NodeFile is the file node.json. It says who this node is, which cluster it belongs to, and where its peers were last
// seen. With those addresses the nodes find each other after a restart, without a quorum and without --join.
type NodeFile struct {
	fs   vfs.FS
	path string

	mu   sync.Mutex
	info nodeInfo
	// newRuns is notified when Learn records a peer's new run.
	newRuns wake.Broadcast
	// saving guards saved, which is the file's content as last written, or nil if that is unknown.
	saving sync.Mutex
	saved  []byte
}

type nodeInfo struct {
	Self       member.Peer               `json:"self"`
	Generation ident.Generation          `json:"generation"`
	Peers      map[member.ID]member.Peer `json:"peers"`
	// Founders is set on the founding node, so that it can bootstrap again if it crashes before Raft has stored them.
	Founders []member.Membership `json:"founders,omitempty"`
	// Former lists the generations that this node was restored or recovered from.
	Former    []ident.Generation `json:"former,omitempty"`
	SyncState SyncState          `json:"standing,omitempty"`
	ClockLead time.Duration      `json:"clock_lead_ns,omitempty"`
	// Claimed says that the node last stopped because another cluster called it as its member.
	Claimed bool `json:"claimed,omitempty"`
}

// joined reports whether the node belongs to a cluster that it did not found.
func (info *nodeInfo) joined() bool { return info.Generation != 0 && info.Founders == nil }

// SyncState records whether the node has ever caught up with its cluster, and whether it was last an island.
type SyncState string

const (
	// NeverCaughtUp means that the node has never caught up, so it must not serve from its store.
	NeverCaughtUp SyncState = ""
	// CaughtUp means that the node has caught up, and has not been an island since.
	CaughtUp SyncState = "mainland"
	// Island means that the node has served on its own, so the cluster may lack some of its entries.
	Island SyncState = "island"
)

// StartOptions holds the settings that the node was started with.
type StartOptions struct {
	// Name defaults to the stored name, or else to the host name.
	Name string
	Addr string
	// Joining says that the node was given --join.
	Joining bool
}

// OpenNodeFile loads or creates the file at path. The node's ID is tied to its Raft log.
func OpenNodeFile(fsys vfs.FS, path string, log *raftlog.Log, options StartOptions) (*NodeFile, error) {
	used, owner := log.Used(), log.Owner()
	f := &NodeFile{fs: fsys, path: path}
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
	name := cmp.Or(options.Name, storedName)
	if name == "" {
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
		// A node that has lost its Raft log has forgotten its votes, so it must join under a new ID.
		// If the log is only still empty, a joining node keeps its ID, which other founders may have named.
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

// Self returns this node's ID, address and count of starts.
func (f *NodeFile) Self() member.Peer { return f.info.Self }

// Generation returns the generation of this node's cluster, or zero if it has none.
func (f *NodeFile) Generation() ident.Generation {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.info.Generation
}

// SyncState returns the state that was last set.
func (f *NodeFile) SyncState() SyncState { return f.current().SyncState }

// SetSyncState stores s.
func (f *NodeFile) SetSyncState(s SyncState) error {
	return f.update(func(info *nodeInfo) { info.SyncState = s })
}

// ClockLead returns how far this node's clock was last found to be ahead of the cluster's time.
func (f *NodeFile) ClockLead() time.Duration { return f.current().ClockLead }

// SetClockLead stores lead.
func (f *NodeFile) SetClockLead(lead time.Duration) error {
	return f.update(func(info *nodeInfo) { info.ClockLead = lead })
}

func (f *NodeFile) setClaimed(claimed bool) error {
	return f.update(func(info *nodeInfo) { info.Claimed = claimed })
}

// Addr returns the last known address of a node, or "".
func (f *NodeFile) Addr(id member.ID) string {
	if id == f.info.Self.ID {
		return f.info.Self.Addr
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.info.Peers[id].Addr
}

// Learn records a peer's address in memory, unless a later run of that peer is known.
func (f *NodeFile) Learn(p member.Peer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p.ID != f.info.Self.ID && p.Boot > f.info.Peers[p.ID].Boot {
		f.info.Peers[p.ID] = p
		f.newRuns.Notify()
	}
}

// learnt returns a channel that is closed when the next new run of a peer is recorded.
func (f *NodeFile) learnt() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.newRuns.Changed()
}

func (f *NodeFile) peers() map[member.ID]member.Peer {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.info.Peers)
}

func (f *NodeFile) forgetPeers(isRemoved func(member.ID, member.Peer) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.info.Peers, isRemoved)
}

// setGeneration ties the node to a cluster. founders is nil unless this node founds it.
func (f *NodeFile) setGeneration(generation ident.Generation, founders []member.Membership) error {
	return f.update(func(info *nodeInfo) { info.Generation, info.Founders = generation, founders })
}

func (f *NodeFile) peer(id member.ID) member.Peer { return member.Peer{ID: id, Addr: f.Addr(id)} }

// current returns a copy of the content. The caller must not use its map of peers.
func (f *NodeFile) current() nodeInfo {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.info
}

// update changes the content and saves it. After a failed write the change holds, and Manager.Run saves it later.
func (f *NodeFile) update(change func(*nodeInfo)) error {
	f.mu.Lock()
	change(&f.info)
	f.mu.Unlock()
	return f.save()
}

// save writes the file if its content has changed.
func (f *NodeFile) save() error {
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

// StartNewGeneration gives a stopped node a new generation, for recover and restore. From then on, no node of the
// former one can complete a handshake with it, or make it exit.
func (f *NodeFile) StartNewGeneration(former ident.Generation) error {
	return f.update(func(info *nodeInfo) {
		info.Generation, info.Former, info.Founders = ident.NewGeneration(), append(info.Former, former), nil
		info.Peers, info.SyncState = map[member.ID]member.Peer{}, CaughtUp
	})
}

func (f *NodeFile) isFormerGeneration(generation ident.Generation) bool {
	return slices.Contains(f.info.Former, generation)
}

var errChecksum = errors.New("it fails its checksum")

// withChecksum returns a JSON object whose first member is a checksum of rest, which is the remainder of that object.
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
