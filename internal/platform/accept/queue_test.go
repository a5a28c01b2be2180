package accept_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

func from(addr string) accept.Request {
	return accept.Request{From: net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(addr), 1))}
}

func ownAddress(i int) string { return fmt.Sprintf("10.1.%d.%d", i/256, i%256) }
func oneAddress(int) string   { return "10.0.0.1" }
func oneNetwork(i int) string { return fmt.Sprintf("2001:db8::%x", i+1) }

func oneSlot() *accept.Queue {
	return accept.NewQueue(accept.QueueConfig{Slots: 1, MaxWait: 8 * time.Second})
}

// work takes a turn that lasts for d, in the time of a synctest bubble.
func work(ctx context.Context, q *accept.Queue, r accept.Request, d time.Duration) error {
	turn, err := q.Wait(ctx, r)
	if err == nil {
		time.Sleep(d)
		turn.End()
	}
	return err
}

// The fleet needs twenty times its clients' timeout. Served in order, every client would
// time out between its two steps, and again on each retry.
func TestFleetWithAShortTimeoutGetsInByRetrying(t *testing.T) {
	const fleet, step, timeout = 400, 25 * time.Millisecond, time.Second
	for name, address := range map[string]func(int) string{"own addresses": ownAddress, "one address": oneAddress} {
		synctest.Test(t, func(t *testing.T) {
			var (
				clients sync.WaitGroup
				turns   atomic.Int32
			)
			q := oneSlot()
			for i := range fleet {
				clients.Go(func() {
					time.Sleep(time.Duration(i) * timeout / fleet)
					for turns.Load() < 10*fleet {
						r, deadline := from(address(i)), time.Now().Add(timeout)
						r.Gone = func() bool { return !time.Now().Before(deadline) }
						steps := 0
						for ; steps < 2 && work(t.Context(), q, r, step) == nil; steps++ {
							r.Begun = true
							turns.Add(1)
							time.Sleep(step) // This is the round trip.
						}
						if steps == 2 && !r.Gone() {
							return
						}
						time.Sleep(time.Until(deadline))
					}
				})
			}
			if clients.Wait(); turns.Load() > 2*fleet*5/4 {
				t.Errorf("%s: %d clients of two steps took %d turns", name, fleet, turns.Load())
			}
		})
	}
}

func TestOneAddressDoesNotShutOutAnother(t *testing.T) {
	for name, address := range map[string]func(int) string{"IPv4": oneAddress, "IPv6": oneNetwork} {
		synctest.Test(t, func(t *testing.T) {
			var (
				hammer sync.WaitGroup
				turns  atomic.Int32
			)
			q := oneSlot()
			ctx, stop := context.WithCancel(t.Context())
			for i := range 20 {
				hammer.Go(func() {
					for work(ctx, q, from(address(i)), 10*time.Millisecond) == nil && ctx.Err() == nil {
						turns.Add(1)
					}
				})
			}
			time.Sleep(time.Second)
			before := turns.Load()
			for range 10 {
				if err := work(ctx, q, from("10.0.0.2"), time.Millisecond); err != nil {
					t.Error(err)
				}
			}
			if ahead := turns.Load() - before; ahead > 20 {
				t.Errorf("%s: %d turns went ahead of another address's ten", name, ahead)
			}
			stop()
			hammer.Wait()
		})
	}
}

func TestOrderWithinALine(t *testing.T) {
	for held, want := range map[time.Duration][]int{0: {5, 0, 1, 2, 3, 4}, 500 * time.Millisecond: {5, 4, 0, 3, 2, 1}} {
		synctest.Test(t, func(t *testing.T) {
			var (
				clients sync.WaitGroup
				got     []int
			)
			q := oneSlot()
			first, _ := q.Wait(t.Context(), from("10.0.0.1"))
			for i := range want {
				clients.Go(func() {
					r := from(ownAddress(i))
					r.Begun = i == 5
					turn, _ := q.Wait(t.Context(), r)
					got = append(got, i)
					turn.End()
				})
				synctest.Wait()
			}
			time.Sleep(held)
			first.End()
			if clients.Wait(); !slices.Equal(got, want) {
				t.Errorf("after %s: got %v, want %v", held, got, want)
			}
		})
	}
}

func TestOnlyThoseWhoCannotBeServedInTimeAreRefusedAndEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			clients       sync.WaitGroup
			served, early atomic.Int32
		)
		q, began := oneSlot(), time.Now()
		for i := range 1000 {
			clients.Go(func() {
				if err := work(t.Context(), q, from(oneAddress(i)), 20*time.Millisecond); err == nil {
					served.Add(1)
				} else if errors.Is(err, accept.ErrBusy) && time.Since(began) == time.Second {
					early.Add(1)
				}
			})
		}
		clients.Wait()
		// 400 turns fit in MaxWait.
		if served.Load() < 390 || early.Load() < 590 {
			t.Errorf("%d were served, and %d refused after a second", served.Load(), early.Load())
		}
		if got, want := q.Load(), (meter.Admission{Busy: 1000 - uint64(served.Load())}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestWaitEndsWithoutATurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, gone := oneSlot(), from("10.0.0.2")
		gone.Gone = func() bool { return true }
		first, _ := q.Wait(t.Context(), from("10.0.0.1"))
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		expect := func(ctx context.Context, r accept.Request, want error) {
			t.Helper()
			if _, err := q.Wait(ctx, r); !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
		expect(impatient, from("10.0.0.2"), context.DeadlineExceeded)
		expect(t.Context(), from("10.0.0.2"), accept.ErrBusy)
		expect(t.Context(), gone, accept.ErrGone)
		time.AfterFunc(time.Millisecond, first.End)
		expect(t.Context(), gone, accept.ErrGone)
		if got, want := q.Load(), (meter.Admission{Busy: 1, Abandoned: 2}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestBlockedTurnsMakeWayUpToALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := accept.NewQueue(accept.QueueConfig{Slots: 1, MaxWait: time.Hour, Overtime: time.Millisecond, OvertimeTurns: 2})
		for range 2 { // The second round finds any slot that the first has lost or gained.
			var clients sync.WaitGroup
			for i := range 5 {
				clients.Go(func() { _ = work(t.Context(), q, from(ownAddress(i)), time.Second) })
			}
			time.Sleep(time.Second / 2)
			if got, want := q.Load(), (meter.Admission{Running: 3, Waiting: 2}); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
			clients.Wait()
		}
	})
}
