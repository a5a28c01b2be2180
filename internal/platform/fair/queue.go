// Package fair shares a scarce resource among clients, so that each pays for its own load.
//
// Queue is the order: fair queueing, in which the request goes next that would end first if all
// clients were served at once at the same pace.
// Scheduler puts that order in front of a few slots of processor time.
package fair

import "container/heap"

// Cost is an amount of the resource. All costs of one Queue have one unit, such as bytes or nanoseconds.
type Cost int64

// Account is what one client has used. Its zero value is a client that has used nothing.
// It belongs to one Queue, and is guarded by whatever guards that.
type Account struct {
	// paidUntil is the virtual time before which the client has no claim to more.
	paidUntil Cost
	// lastTurn is what its last turn of a Scheduler took, and its next is expected to.
	lastTurn Cost
}

// Queue orders those who wait. Its zero value is empty. It is not safe for concurrent use.
type Queue[T any] struct {
	// now is the virtual time: what a client has been given that has always been waiting.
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

// Push adds a waiter, and charges its account what it is expected to cost. The waiters of one
// account leave in the order in which they came.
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

// Pop takes the waiter that is next, which costs this much. The queue must not be empty.
func (q *Queue[T]) Pop(cost Cost) T {
	w := heap.Pop(&q.waiters).(*Waiter[T])
	// Time also moves by each one's share of the cost. Otherwise a steady stream of new
	// clients would keep it still, and those who have used something would wait for ever.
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
