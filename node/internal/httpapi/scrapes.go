package httpapi

import (
	"bytes"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/braidmq/braidmq/internal/platform/fair"
)

// serveScrapes lets scrapes share the gathering, and take turns to encode it in the format that each
// asks for. Those turns are not the store's, so a node that is busy with reads still reports on them.
func (a *API) metrics(w http.ResponseWriter, r *request) error {
	if err := http.NewResponseController(w).SetWriteDeadline(deadlineFor(0)); err != nil {
		return err
	}
	families, failed := a.gathering.result(r.Context(), a.registry.Gather)
	gathered := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) { return families, failed })
	body, err := fair.Do(r.Context(), a.encoding, &socketOf(r.Request).scrapes, func() ([]byte, error) {
		held := heldBody{ResponseWriter: w}
		promhttp.HandlerFor(gathered, promhttp.HandlerOpts{}).ServeHTTP(&held, r.Request)
		return held.body.Bytes(), nil
	})
	if err != nil || write(w, body) != nil {
		panic(http.ErrAbortHandler) // The caller has closed its connection.
	}
	return nil
}

// heldBody keeps an answer's body in memory.
type heldBody struct {
	http.ResponseWriter
	body bytes.Buffer
}

func (h *heldBody) Write(p []byte) (int, error) { return h.body.Write(p) }
