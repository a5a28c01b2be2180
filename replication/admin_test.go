package replication_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

func TestOperatorsSealClosesAGapOnlyWithForce(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	n := c.Leader()
	reader := mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "reader"})
	reader.Subscribe(mqtttest.Filter("edge/#"))
	commit(t, n, batch(a, 1, 1), batch(a, 4, 5), batch(b, 1, 1))
	seal := func(query string) error {
		_, err := api.Call[api.Seal](t.Context(), api.Caller{}, http.MethodPost, n.URL("/v1/origins/seal?origin="+query))
		return err
	}

	err := seal(a.String())
	if refusal, ok := errors.AsType[*api.StatusError](err); !ok || len(refusal.Body.Costs) != 1 || !strings.Contains(refusal.Body.Costs[0], "entries 2-3 are recorded as lost") {
		t.Fatalf("got %v, want a refusal that names the gap", err)
	}
	if err := seal(b.Incarnation.String()); err != nil {
		t.Fatal("a seal that costs nothing:", err)
	}
	sealedB := api.Origin{Applied: 1, Sealed: true}
	expectOrigins(t, c, api.Origin{Applied: 1, Held: 2, Gaps: []api.Range{{First: 2, Last: 3}}}, sealedB)

	if err := seal(a.String() + "&force=true"); err != nil {
		t.Fatal(err)
	}
	expectOrigins(t, c, api.Origin{Applied: 5, Sealed: true, Lost: []api.Range{{First: 2, Last: 3}}}, sealedB)
	reader.ExpectPayloads("a1", "b1", "a4", "a5")
}
