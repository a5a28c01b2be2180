package consensus

import (
	"errors"
	"sync"

	"github.com/hashicorp/raft"
)

// settings is the only writer of Raft's reloadable configuration. Raft replaces that as a whole,
// so two goroutines that each changed one field could undo each other's change.
type settings struct {
	mu   sync.Mutex
	raft *raft.Raft
}

// change applies each of the steps in turn, and has Raft reload its configuration after each.
func (s *settings) change(steps ...func(*raft.ReloadableConfig)) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	config := s.raft.ReloadableConfig()
	for _, step := range steps {
		step(&config)
		err = errors.Join(err, s.raft.ReloadConfig(config))
	}
	return err
}
