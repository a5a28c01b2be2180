// Package fair shares a scarce resource among clients, so that each pays for its own load. Go runs ready goroutines
// in the order of their arrival, so a thousand busy clients would starve Raft. Work that clients can cause in bulk
// therefore waits here, and only a little runs at a time.
//
// Start with Queue, in which the next request is the one that would finish first if all clients were served at the
// same pace. Scheduler puts a Queue in front of a few slots of processor time, and Group divides one share of it.
package fair

import "container/heap"

// Cost is an amount of the resource. All costs of one Queue have one unit, such as bytes or nanoseconds.
type Cost int64

// Account records what one client has used, from zero on. Use it with one Queue only, under that Queue's lock.
type Account struct {
	// paidUntil is the virtual time up to which the client has had its share.
	paidUntil Cost
	// lastTurn is the cost of the client's last turn of a Scheduler, and the estimate for its next.
	lastTurn Cost
}

// Queue orders waiting requests. Its zero value is empty. It is not safe for concurrent use.
type Queue[T any] struct {
	// now is the virtual time: the total that a client would have had if it had always been waiting.
	now     Cost
	arrived uint64
	waiters waiters[T]
}

// Waiter is one place in a Queue.
type Waiter[T any] struct {
	Value T

	start, finish Cost
	arrival       uint64
	// index is its place in the heap, or -1 once it has left.
	index int
}

// Len counts the waiters.
func (q *Queue[T]) Len() int { return len(q.waiters) }

// Push adds a waiter, and charges its account the expected cost. The waiters of one account leave in order.
func (q *Queue[T]) Push(a *Account, expected Cost, value T) *Waiter[T] {
	q.arrived++
	w := &Waiter[T]{Value: value, start: max(a.paidUntil, q.now), arrival: q.arrived}
	w.finish = w.start + expected
	a.paidUntil = w.finish
	heap.Push(&q.waiters, w)
	return w
}

// First returns the waiter that is next, or nil.
func (q *Queue[T]) First() *Waiter[T] {
	if len(q.waiters) == 0 {
		return nil
	}
	return q.waiters[0]
}

// Pop removes the next waiter, and advances the virtual time for its cost. The queue must not be empty.
func (q *Queue[T]) Pop(cost Cost) T {
	w := heap.Pop(&q.waiters).(*Waiter[T])
	// The virtual time also advances by one waiter's share of the cost. Otherwise a steady stream of
	// new clients would hold it still, and clients that have used anything would wait for ever.
	q.now = max(q.now, w.start, min(q.now+cost/Cost(len(q.waiters)+1), w.finish))
	return w.Value
}

// Remove takes out a waiter that gives up, and reports whether it was still waiting.
func (q *Queue[T]) Remove(w *Waiter[T]) bool {
	if w.index < 0 {
		return false
	}
	heap.Remove(&q.waiters, w.index)
	return true
}

// Used returns how far an account is ahead of the waiter that was served last.
func (q *Queue[T]) Used(a *Account) Cost { return max(a.paidUntil-q.now, 0) }

// Serve charges an account for work that did not have to wait.
func (q *Queue[T]) Serve(a *Account, cost Cost) { a.paidUntil = max(a.paidUntil, q.now) + cost }

// Charge adds what a waiter has cost beyond what was expected. That may be negative.
func (a *Account) Charge(more Cost) { a.paidUntil += more }

type waiters[T any] []*Waiter[T]

func (ws waiters[T]) Len() int { return len(ws) }

func (ws waiters[T]) Less(i, j int) bool {
	a, b := ws[i], ws[j]
	return a.finish < b.finish || a.finish == b.finish && a.arrival < b.arrival
}

func (ws waiters[T]) Swap(i, j int) {
	ws[i], ws[j] = ws[j], ws[i]
	ws[i].index, ws[j].index = i, j
}

func (ws *waiters[T]) Push(x any) {
	w := x.(*Waiter[T])
	w.index, *ws = len(*ws), append(*ws, w)
}

func (ws *waiters[T]) Pop() any {
	last := len(*ws) - 1
	w := (*ws)[last]
	(*ws)[last], *ws, w.index = nil, (*ws)[:last], -1
	return w
}
