package session

import (
	"math/bits"
	"sync"
)

// arrayPool supplies the memory of lists that grow at the end and shrink at the front, for which append would keep
// allocating. Such a list is a part of its array, and whoever shortens it must leave all the rest zero.
//
// There is a pool for each power of two, up to twice the number of packet ids.
type arrayPool[T any] [18]sync.Pool

// extend appends a zero item to list. A list that has reached the end of its array first moves to one that it fills at most half.
func (p *arrayPool[T]) extend(list *[]T, array **[]T) *T {
	n := len(*list)
	if n == cap(*list) {
		power := bits.Len(uint(max(2*n, 2) - 1))
		next, ok := p[power].Get().(*[]T)
		if !ok {
			next = new(make([]T, 1<<power))
		}
		copy(*next, *list)
		p.free(list, array)
		*list, *array = *next, next
	}
	*list = (*list)[:n+1]
	return &(*list)[n]
}

// free empties list, and takes back its array if it has one.
func (p *arrayPool[T]) free(list *[]T, array **[]T) {
	if *array != nil {
		clear(*list)
		p[bits.Len(uint(len(**array)-1))].Put(*array)
		*list, *array = nil, nil
	}
}
