package clustertest_test

import (
	"net/http"

	"github.com/braidmq/braidmq/internal/auth/localtoken"
)

// These tests reach a node that checks its clients as the commands do, with the token that it has made.
func init() {
	http.DefaultClient.Transport = localtoken.Transport{Base: http.DefaultTransport.(*http.Transport)}
}
