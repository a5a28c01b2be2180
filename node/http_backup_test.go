package node_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/protocol/backup"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/node"
)

func TestBackupIsOneAtATimeAndRestoresWhatCameBeforeIt(t *testing.T) {
	t.Parallel()
	n := start(t, newConfig(t, "a"))
	large := strings.Repeat("x", 12*limits.MiB) // more than the sockets hold
	send(t, n, http.MethodPut, "/v1/record?topic=large", large).ok(t)
	slow := open(t, n, http.MethodGet, "/v1/backup", nil)
	defer slow.Body.Close()
	expectFailure(t, request(t, n, http.MethodGet, "/v1/backup"), http.StatusConflict, "already sending")
	post(t, n, "later", "is not held up")
	file := finish(t, slow).ok(t).body
	eventually.Check(t, func() error { return hasStatus(request(t, n, http.MethodHead, "/v1/backup"), http.StatusOK) })

	config := newConfig(t, "")
	stopped, stop := context.WithCancel(t.Context())
	stop()
	if _, err := node.Restore(stopped, config, strings.NewReader(file)); !errors.Is(err, context.Canceled) {
		t.Fatalf("a restore that was called off gave %v", err)
	}
	report, err := node.Restore(t.Context(), config, strings.NewReader(file))
	must(t, err)
	restored := start(t, config)
	if s := get[api.Status](t, restored, "/v1/status"); s.Node != "a" || s.Generation != report.Generation || s.Position != 1 {
		t.Errorf("restored %+v, and the status is %+v", report, s)
	}
	if request(t, restored, http.MethodGet, "/v1/record?topic=large").ok(t).body != large {
		t.Error("the value has changed")
	}
}

func TestBackupOfANewerFormatIsRefused(t *testing.T) {
	var file strings.Builder
	must(t, backup.Write(&file, backup.Manifest{Format: 999}, io.MultiReader()))
	if _, err := node.Restore(t.Context(), newConfig(t, "a"), strings.NewReader(file.String())); err == nil || !strings.Contains(err.Error(), "run a newer braidmq") {
		t.Errorf("got %v", err)
	}
}

func TestBackupOfANewNodeRestores(t *testing.T) {
	t.Parallel()
	file, config := request(t, start(t, newConfig(t, "a")), http.MethodGet, "/v1/backup").ok(t).body, newConfig(t, "b")
	_, err := node.Restore(t.Context(), config, strings.NewReader(file))
	must(t, err)
	if token := post(t, start(t, config), "t", "first").Token; token == "" {
		t.Error("the message has no token")
	}
}

func TestRemovalNeedsAMemberThatCanBeSpared(t *testing.T) {
	t.Parallel()
	a, config := start(t, newConfig(t, "a")), newConfig(t, "b")
	expectFailure(t, request(t, a, http.MethodDelete, "/v1/member"), http.StatusBadRequest, "parameter node")
	expectFailure(t, request(t, a, http.MethodDelete, "/v1/member?node=b"), http.StatusNotFound, "no member b")
	expectFailure(t, request(t, a, http.MethodDelete, "/v1/member?node=a"), http.StatusConflict, "only member")
	config.Join = []string{a.ClusterAddr()}
	b := start(t, config)
	if left := decode[api.Removal](t, request(t, a, http.MethodDelete, "/v1/member?node=a").ok(t)).Members; len(left) != 1 || left[0] != "b" {
		t.Errorf("the members are %q", left)
	}
	must(t, a.Wait())
	post(t, b, "t", "alone")
}
