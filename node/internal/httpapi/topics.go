package httpapi

import (
	"net/http"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/store"
)

const previewBytes = 256

func (a *API) listTopics(w http.ResponseWriter, r *request) error {
	return answerWith(a, w, r, func(reading) (api.Topics, error) {
		return readSite(a, r, func(from *store.Store) (api.Topics, error) { return topicsIn(from, r.page()) })
	})
}

func topicsIn(from *store.Store, q state.NameQuery) (api.Topics, error) {
	page, err := from.ListTopics(q)
	answer, now := api.Topics{Topics: make([]api.Topic, len(page.Nodes)), Next: page.Next}, from.SteadyNow()
	for i, twig := range page.Nodes {
		answer.Topics[i] = api.Topic{Name: twig.Name, Branch: twig.IsBranch, Unreadable: twig.Unreadable}
		if m := twig.Value; m != nil && !m.Expired(now) {
			answer.Topics[i].Value = &api.Value{Preview: m.Payload[:min(len(m.Payload), previewBytes)], Size: len(m.Payload), Version: m.Stamp.String()}
		}
	}
	return answer, err
}
