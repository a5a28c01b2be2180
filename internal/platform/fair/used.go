package fair

// Used is how much more an account has had than the waiter that was served last.
func (q *Queue[T]) Used(a *Account) Cost { return max(a.paidUntil-q.now, 0) }

// Serve charges an account for something that it was given without waiting.
func (q *Queue[T]) Serve(a *Account, cost Cost) { a.paidUntil = max(a.paidUntil, q.now) + cost }
