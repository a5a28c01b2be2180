package httpapi

import (
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/replay"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

func (a *API) getHistory(w http.ResponseWriter, r *request) error {
	filters, options := []string{r.topic()}, r.replayOptions()
	if !options.Any() {
		options.From = "earliest"
	}
	scan, err := a.beginScan(r, options, filters)
	if err != nil {
		return err
	}
	p := historyPager{API: a, filters: filters, skipLate: options.SkipLate, head: scan.At, pinned: true}
	if from, err := token.Parse(options.From, a.Replicator.Generation(), filters); err == nil {
		p.pinned = from.IsPlain() || from.StopsAtEnd
	}
	return replyFromStore(a, w, r, func(from storeTurn) (api.History, error) { return p.page(scan, from) })
}

func (r *request) replayOptions() replay.Options {
	from := r.query.Get("from")
	// The + of a time's offset arrives as a space, unless it was escaped.
	if repaired := strings.Replace(from, " ", "+", 1); repaired != from {
		if _, err := time.Parse(time.RFC3339, strings.ToUpper(repaired)); err == nil {
			from = repaired
		}
	}
	return replay.Options{From: from, Last: r.query.Get("last"), SkipLate: r.query.Has("late")}
}

// beginScan returns the scan that options ask for, up to this node's head. The scan is not Pending if options
// ask for no replay.
func (a *API) beginScan(r *request, options replay.Options, filters []string) (entry.Scan, error) {
	wanted, err := options.Parse(a.Replicator.Generation(), filters)
	if err != nil {
		return entry.Scan{}, startError(err)
	}
	// The floor is read first, or it could be past the head.
	floor := a.Store.Retention().Floor
	head := a.Store.Head()
	if wanted == nil {
		return entry.Scan{At: head.Position, Token: token.Plain(head.Position)}, nil
	}
	scan, err := replay.Begin(wanted, head, floor)
	switch {
	case err == nil:
		return scan, nil
	case errors.Is(err, replay.ErrAhead) && r.isTrue("stale"):
		return scan, a.unavailable(errors.New("this node has not yet caught up with the token"))
	}
	return scan, startError(err)
}

func startError(err error) error {
	if errors.Is(err, token.ErrForeign) || errors.Is(err, state.ErrPruned) {
		return statusError{error: err, status: http.StatusGone}
	}
	return statusError{error: err, status: http.StatusBadRequest}
}

type historyPager struct {
	*API
	filters  []string
	skipLate bool
	head     ident.Position
	// pinned means that the pages end at the head which the first request saw. It is false for a
	// token from the middle of another replay. That replay is finished first, and then head is pinned.
	pinned bool
}

// page reads until it has some messages or the scan ends.
func (p historyPager) page(scan entry.Scan, from storeTurn) (answer api.History, err error) {
	if !scan.Token.IsPlain() {
		scan.At = scan.Token.ReplayEnd
	}
	page := state.ReplayPage{Next: scan}
	for reads := 0; page.Next.Pending && len(page.Items) == 0; reads++ {
		if reads > 0 {
			if err := from.nextTurn(); err != nil {
				return answer, err
			}
		}
		if page, err = from.Replay(p.filters, page.Next, p.skipLate); err != nil {
			return answer, err
		}
	}
	resume := page.Next.Token
	if page.Next.Pending {
		resume = page.Items[len(page.Items)-1].Token
	}
	next := resume
	if !p.pinned && !page.Next.Pending && scan.At < p.head {
		p.pinned, next.ReplayEnd = true, p.head
		if len(page.Items) == 0 {
			return p.page(entry.Scan{Pending: true, Replays: true, Token: next}, from)
		}
	}

	generation := p.Replicator.Generation()
	answer = api.History{Messages: make([]api.Message, len(page.Items)), Token: resume.Text(generation)}
	for i, item := range page.Items {
		answer.Messages[i] = p.describeMessage(item.Message, item.Token)
	}
	next.StopsAtEnd = p.pinned
	if !next.IsPlain() {
		answer.Next = next.Text(generation)
	}
	return answer, nil
}

func (a *API) describeMessage(m *state.Message, resume token.Token) api.Message {
	described := api.Message{
		Payload:    m.Payload,
		Version:    m.Stamp.String(),
		Origin:     a.Store.OriginName(m.Stamp.Origin),
		Late:       m.Late,
		Retain:     m.Retain,
		Superseded: m.Superseded,
		Position:   m.Position,
		Time:       m.Time.Time(),
		Token:      resume.Text(a.Replicator.Generation()),
	}
	if m.Payload == nil { // JSON would show null.
		described.Payload = []byte{}
	}
	return described
}
