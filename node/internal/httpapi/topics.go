package httpapi

import (
	"bytes"
	"errors"
	"net/http"

	"github.com/braidmq/braidmq/internal/api"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/store"
)

const (
	previewBytes = 256
	// valueBytesPerPage bounds what is read for previews: a value is read whole, for its checksum.
	valueBytesPerPage = 32 * limits.MiB
)

func (a *API) listTopics(w http.ResponseWriter, r *request) error {
	q, err := r.page()
	if err != nil {
		return err
	}
	return serveRead(a, w, r, func() (_ api.Topics, size int, _ error) {
		answer, err := readSite(a, r, func(from *store.Store) (api.Topics, error) { return topicsIn(from, q) })
		for _, t := range answer.Topics {
			size += rowBytes + previewBytes + len(t.Name)
		}
		return answer, size, err
	})
}

func topicsIn(from *store.Store, q state.NameQuery) (api.Topics, error) {
	page, err := from.ListTopics(q)
	answer, read := api.Topics{Topics: []api.Topic{}, Next: page.Next}, 0
	for i, twig := range page.Twigs {
		if read >= valueBytesPerPage {
			answer.Next = page.Twigs[i-1].Name
			break
		}
		t := api.Topic{Name: twig.Name, Branch: twig.IsBranch}
		if !twig.IsBranch {
			_, m, err := valueIn(from, twig.Name)
			// One damaged value must not hide its neighbours.
			if _, t.Unreadable = errors.AsType[*state.UnreadableError](err); err != nil && !t.Unreadable {
				return answer, err
			}
			if m != nil {
				preview := bytes.Clone(m.Payload[:min(len(m.Payload), previewBytes)])
				t.Value, read = &api.Value{Preview: preview, Size: len(m.Payload), Version: m.Stamp.String()}, read+len(m.Payload)
			}
		}
		answer.Topics = append(answer.Topics, t)
	}
	return answer, err
}
