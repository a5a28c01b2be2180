package replication

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/replication/internal/consensus"
	"github.com/braidmq/braidmq/replication/internal/membership"
)

// Survey reads what a stopped node knows of its cluster, and fails if it finds the node's logs
// damaged. Like Refound, it uses only Name, Dir, Store, Host and Logger of config.
func Survey(config Config) (survey member.Survey, err error) {
	if err := damage.Recorded(config.Host.FS, config.Dir); err != nil {
		return survey, err
	}
	// Opening would make a new log, and with it a new identity.
	if _, err := config.Host.FS.Stat(filepath.Join(config.Dir, raftFile)); err != nil {
		return survey, fmt.Errorf("the data directory lacks its Raft log: %w", err)
	}
	err = offline(config, func(log *consensus.Log, directory *membership.Directory) error {
		bookmark, err := consensus.OpenAppliedFile(config.Host.FS, filepath.Join(config.Dir, bookmarkFile))
		if err != nil {
			return err
		}
		tail, err := consensus.ReadTail(log, config.Store)
		survey = member.Survey{
			Self: directory.Self().ID, Generation: directory.Generation(), Term: tail.Term, Index: tail.Index, Seats: tail.Members,
			HasServed: directory.Standing() != membership.Newcomer,
		}
		return errors.Join(cmp.Or(err, consensus.CrossCheck(log, bookmark, config.Store)), bookmark.Close())
	})
	return survey, err
}

// Refound makes a stopped node the one member of a new generation, which goes on from all that
// its store and its logs hold. former is the generation that those come from.
func Refound(config Config, former ident.Generation) error {
	return offline(config, func(log *consensus.Log, directory *membership.Directory) error {
		// First, so that a crash cannot leave two leaders in one generation.
		if err := directory.Secede(former); err != nil {
			return err
		}
		return consensus.Refound(log, config.Store, directory.Self().ID)
	})
}

func offline(config Config, use func(*consensus.Log, *membership.Directory) error) error {
	log, err := consensus.OpenLog(filepath.Join(config.Dir, raftFile), config.Logger)
	if err != nil {
		return err
	}
	directory, err := membership.OpenDirectory(config.Host.FS, filepath.Join(config.Dir, identityFile), log, membership.Arrival{Name: config.Name, Joining: true})
	if err == nil {
		err = use(log, directory)
	}
	return errors.Join(err, log.Close(), fsutil.SyncDir(config.Host.FS, config.Dir))
}
