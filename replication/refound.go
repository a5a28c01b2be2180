package replication

import (
	"errors"
	"path/filepath"

	"github.com/braidmq/braidmq/internal/damage"
	"github.com/braidmq/braidmq/internal/fsutil"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/member"
	"github.com/braidmq/braidmq/replication/internal/consensus"
	"github.com/braidmq/braidmq/replication/internal/membership"
)

// Survey reads what a stopped node knows of its cluster. Like Refound, it uses only Name, Dir,
// Store, Host and Logger of config.
func Survey(config Config) (survey member.Survey, err error) {
	err = offline(config, func(log *consensus.Log, directory *membership.Directory) error {
		tail, err := consensus.ReadTail(log, config.Store)
		survey = member.Survey{
			Self: directory.Self().ID, Generation: directory.Generation(), Term: tail.Term, Index: tail.Index, Seats: tail.Seats,
			HasServed: directory.Standing() != membership.Newcomer,
		}
		return err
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
	if err := damage.Recorded(config.Host.FS, config.Dir); err != nil {
		return err
	}
	log, err := consensus.OpenLog(filepath.Join(config.Dir, "raft.db"), config.Logger)
	if err != nil {
		return err
	}
	directory, err := membership.OpenDirectory(config.Host.FS, filepath.Join(config.Dir, "node.json"), log, membership.Arrival{Name: config.Name, Joining: true})
	if err == nil {
		err = use(log, directory)
	}
	return errors.Join(err, log.Close(), fsutil.SyncDir(config.Host.FS, config.Dir))
}
