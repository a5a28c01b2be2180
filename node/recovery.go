package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/datadir"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/protocol/backup"
	"github.com/braidmq/braidmq/replication"
	"github.com/braidmq/braidmq/store"
)

// DataReport describes the data directory of a stopped node.
type DataReport struct {
	NodeID     string `json:"node"`
	Generation string `json:"generation"`
	// Term and Index are those of the last entry in the node's Raft log. Of two nodes of one
	// generation, the one with the higher Term, or else the higher Index, has more data.
	Term  uint64 `json:"term"`
	Index uint64 `json:"index"`
	// Position is the last message in the node's store, and Committed is when the store last changed.
	// The Raft log may hold more.
	Position  uint64    `json:"position"`
	Committed time.Time `json:"committed,omitzero"`
	// HistorySeconds and HistoryBytes are the age and the size of what can be replayed. The time since
	// Committed does not add to that age. A node that starts with a lower retention drops the oldest.
	HistorySeconds float64 `json:"history_seconds"`
	HistoryBytes   uint64  `json:"history_bytes"`
	// Others names the other members of the node's cluster.
	Others []string `json:"others"`
}

// Inspect reports on the data directory of a stopped node, and checks it for damage. Like Recover and Restore,
// it uses only the DataDir, NodeID and Logger of config.
func Inspect(ctx context.Context, config Config) (DataReport, error) {
	return withStoppedNode(ctx, config, func(replication.Config, ident.Generation) error { return nil })
}

// Recover turns a stopped node, whose cluster has lost its quorum for good, into a cluster of
// one that others can join. What only the other nodes had is lost, even if it was acknowledged.
// The new cluster has a new generation, and so refuses the old one's nodes and tokens.
func Recover(ctx context.Context, config Config) (DataReport, error) {
	return withStoppedNode(ctx, config, replication.Refound)
}

func withStoppedNode(ctx context.Context, config Config, change func(replication.Config, ident.Generation) error) (report DataReport, _ error) {
	config, h := config.withDefaults(), host.From(ctx)
	lock, err := datadir.ClaimExisting(h.FS, config.DataDir)
	if err != nil {
		return report, err
	}
	err = withStore(config, h, func(stopped replication.Config) (err error) {
		status, err := replication.Survey(stopped)
		if err == nil && !status.HasServed {
			err = fmt.Errorf("the node in %s never caught up with a cluster: use another node, or a backup", config.DataDir)
		}
		if err == nil { // This store may be about to become the only copy.
			err = stopped.Store.VerifyWithoutRests(ctx)
		}
		if err == nil {
			err = change(stopped, status.Generation)
		}
		if err == nil {
			report, err = newDataReport(stopped)
		}
		return err
	})
	if errors.Is(err, damage.Err) {
		err = fmt.Errorf("%w: use another node, or a backup", err)
	}
	return report, errors.Join(err, lock.Close())
}

// Restore creates a data directory from a backup that GET /v1/backup has returned. The node that starts there is
// a cluster of one with a new generation, which others can join. NodeID defaults to the node that the backup was
// taken from. If Restore fails, it leaves no data behind.
func Restore(ctx context.Context, config Config, from io.Reader) (report DataReport, err error) {
	config, h := config.withDefaults(), host.From(ctx)
	if config.NodeID != "" {
		if err := member.CheckName(config.NodeID); err != nil {
			return report, err
		}
	}
	err = datadir.Fill(h.FS, config.DataDir, func() error {
		return withStore(config, h, func(stopped replication.Config) error {
			manifest, err := backup.Read(from, func(m backup.Manifest, export io.Reader) error {
				if m.Format > backup.Format {
					return fmt.Errorf("the backup has format %d and this release reads up to format %d: run a newer braidmq", m.Format, backup.Format)
				}
				return stopped.Store.Receive(export)
			})
			if err = cmp.Or(context.Cause(ctx), err); err == nil {
				_, err = stopped.Store.Install()
			}
			if err == nil {
				stopped.Name = cmp.Or(stopped.Name, manifest.Node)
				err = replication.Refound(stopped, manifest.Generation)
			}
			if err == nil {
				report, err = newDataReport(stopped)
			}
			return err
		})
	})
	return report, err
}

func withStore(config Config, h host.Host, use func(replication.Config) error) error {
	st, err := store.Open(h, filepath.Join(config.DataDir, storeDir), config.Logger)
	if err != nil {
		return err
	}
	err = use(replication.Config{Name: config.NodeID, Dir: config.DataDir, Store: st, Host: h, Logger: config.Logger})
	return errors.Join(err, st.Close())
}

func newDataReport(stopped replication.Config) (DataReport, error) {
	status, err := replication.Survey(stopped)
	head := stopped.Store.Head()
	report := DataReport{
		NodeID: status.Self.Name(), Generation: status.Generation.String(),
		Term: uint64(status.Term), Index: uint64(status.Index), Position: uint64(head.Position), Others: []string{},
	}
	if head.Time != 0 {
		report.Committed = head.Time.Time().UTC()
	}
	if r := stopped.Store.Retention(); err == nil && r.Floor.Position < r.Tail.Position {
		var oldest []*state.Message
		if oldest, err = stopped.Store.Messages([]ident.Position{r.Floor.Position + 1}); err == nil {
			report.HistorySeconds = float64(head.RunTime()-stopped.Store.Skips().RunTime(oldest[0].Time)) / 1000
			report.HistoryBytes = uint64(r.Tail.Size - r.Floor.Size)
		}
	}
	for _, m := range status.Members {
		if m.ID != status.Self {
			report.Others = append(report.Others, m.ID.Name())
		}
	}
	slices.Sort(report.Others)
	return report, err
}
