package replication

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/replication/internal/consensus"
	"github.com/braidmq/braidmq/replication/internal/membership"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
)

// Survey reads what a stopped node knows of its cluster, and fails if the node's logs are
// damaged. Like Refound, it uses only Name, Dir, Store, Host and Logger of config.
func Survey(config Config) (survey member.Survey, err error) {
	if err := damage.Recorded(config.Host.FS, config.Dir); err != nil {
		return survey, err
	}
	// Opening a missing log would make a new one, and with it a new identity.
	if _, err := config.Host.FS.Stat(config.path(raftFile)); err != nil {
		return survey, fmt.Errorf("the data directory lacks its Raft log: %w", err)
	}
	err = offline(config, func(log *raftlog.Log, directory *membership.Directory) error {
		file, err := consensus.OpenAppliedFile(config.Host.FS, config.path(appliedFile))
		if err != nil {
			return err
		}
		survey, err = consensus.Survey(log, config.Store)
		survey.Self, survey.Generation = directory.Self().ID, directory.Generation()
		survey.HasServed = directory.Standing() != membership.Newcomer
		return errors.Join(cmp.Or(err, consensus.CrossCheck(log, file, config.Store)), file.Close())
	})
	return survey, err
}

// Refound makes a stopped node the only member of a new generation, which goes on from all that
// its store and its logs hold. former is the generation that those come from. After a crash, call it again.
func Refound(config Config, former ident.Generation) error {
	return offline(config, func(log *raftlog.Log, directory *membership.Directory) error {
		// The new generation comes first, so that a crash cannot leave two leaders in the old one.
		if err := directory.Secede(former); err != nil {
			return err
		}
		return consensus.Refound(log, config.Store, directory.Self().ID)
	})
}

// offline opens the Raft log and the identity of a stopped node, for the time of use.
func offline(config Config, use func(*raftlog.Log, *membership.Directory) error) error {
	log, err := raftlog.Open(config.path(raftFile), config.Logger)
	if err != nil {
		return err
	}
	directory, err := membership.OpenDirectory(config.Host.FS, config.path(identityFile), log, membership.Arrival{Name: config.Name, Joining: true})
	if err == nil {
		err = use(log, directory)
	}
	return errors.Join(err, log.Close(), fsutil.SyncDir(config.Host.FS, config.Dir))
}
