package query

import "github.com/braidmq/braidmq/internal/model/ident"

// SearchPauses counts the places at which the search for one page of a backlog lets other clients go first.
func (r Reader) SearchPauses(filters []string, through ident.Position) (pauses int, _ error) {
	err := r.findCandidates(&search{through: through}, filters, func() { pauses++ })
	return pauses, err
}
