// Package disk stands between the store and a disk that may be full, failing or damaged. Start with Health, which records
// what went wrong. FailStop keeps write errors from Pebble, and Uncached reads past the kernel's cache.
package disk

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// retryEvery is how often a write is repeated while the disk is full.
const retryEvery = 50 * time.Millisecond

type firstError struct{ err atomic.Pointer[error] }

func (f *firstError) set(err error) { f.err.CompareAndSwap(nil, &err) }

func (f *firstError) get() error {
	if err := f.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Health records the errors that one store has had from its disk. It is safe for concurrent use, and only Retry waits for
// the disk. The zero value does not wait for space.
type Health struct {
	// Parent, if not nil, belongs to a store that shares files with this one, and is told of damage too.
	Parent *Health

	damage, failure firstError
	waits           atomic.Bool

	mu      sync.Mutex
	waiting int
	full    error
}

// WaitForSpace sets whether Retry waits for space. It also affects the calls that are waiting now.
func (h *Health) WaitForSpace(wait bool) { h.waits.Store(wait) }

// Retry repeats write for as long as it finds the disk full. write must not be a sync: a second sync may report success
// for bytes that the first has dropped.
func (h *Health) Retry(write func() error) error {
	err := write()
	if !fsutil.IsFull(err) {
		return err
	}
	h.countWaiting(1, err)
	defer h.countWaiting(-1, err)
	for fsutil.IsFull(err) && h.waits.Load() && h.Failure() == nil {
		time.Sleep(retryEvery)
		err = write()
	}
	return err
}

func (h *Health) countWaiting(change int, cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.waiting += change
	switch {
	case h.waiting == 0:
		h.full = nil
	case errors.Is(cause, syscall.ENOSPC):
		h.full = fmt.Errorf("the store waits for space: %w", cause)
	default:
		h.full = fmt.Errorf("the store waits for space: %w: %w", syscall.ENOSPC, cause)
	}
}

// Note records err if it is damage, and returns err.
func (h *Health) Note(err error) error {
	if errors.Is(err, damage.Err) {
		for ; h != nil; h = h.Parent {
			h.damage.set(err)
		}
	}
	return err
}

// ReadFailed is Note for a read. It prefers the store's failure, since files that lack later writes are not damaged.
func (h *Health) ReadFailed(err error) error {
	if failure := h.Failure(); err != nil && failure != nil {
		return failure
	}
	return h.Note(err)
}

// Fail stops the store for good, and returns the first reason that was given.
func (h *Health) Fail(err error) error {
	h.failure.set(h.Note(err))
	return h.Failure()
}

// Failure returns why the store has stopped, or nil.
func (h *Health) Failure() error { return h.failure.get() }

// Trouble returns the failure, or else the wait for space, or else the damage, or nil. If there is both a failure and
// damage, it returns the damage, which is the likely cause.
func (h *Health) Trouble() error {
	failure := h.Failure()
	if fsutil.IsFull(failure) {
		failure = errors.New(failure.Error()) // Space would no longer help, so this must not look like a wait.
	}
	if failure != nil {
		return cmp.Or(h.damage.get(), failure)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return cmp.Or(h.full, h.damage.get())
}
