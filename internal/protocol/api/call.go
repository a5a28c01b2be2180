package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// ErrUnauthorized is the error for status 401.
var ErrUnauthorized = errors.New("the admin token is missing or wrong")

// StatusError is the error for any status but 200 and 401. Its Body is zero unless the answer comes from BraidMQ.
type StatusError struct {
	Status int
	Body   Error
}

func (r *StatusError) Error() string { return fmt.Sprintf("status %d %q", r.Status, r.Body.Cause) }

// Caller holds what is needed to reach a node that has TLS or an admin token. Either field may be zero.
type Caller struct {
	Client *http.Client
	Token  string
}

// Get fetches and decodes the JSON at url.
func Get[T any](ctx context.Context, url string) (T, error) {
	return Call[T](ctx, Caller{}, http.MethodGet, url)
}

// Call sends a request without a body, and decodes the answer.
func Call[T any](ctx context.Context, caller Caller, method, url string) (answer T, _ error) {
	body, err := Open(ctx, caller, method, url)
	if err != nil {
		return answer, err
	}
	defer body.Close()
	if err := json.NewDecoder(body).Decode(&answer); err != nil {
		return answer, fmt.Errorf("%s %s: the answer is not BraidMQ's: %w", method, url, err)
	}
	return answer, nil
}

// Open is Call without the decoding. The caller closes the body.
func Open(ctx context.Context, caller Caller, method, url string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	if caller.Token != "" {
		request.Header.Set("Authorization", "Bearer "+caller.Token)
	}
	response, err := cmp.Or(caller.Client, http.DefaultClient).Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusUnauthorized {
		return nil, fmt.Errorf("%s %s: %w", method, url, ErrUnauthorized)
	}
	refusal := &StatusError{Status: response.StatusCode}
	_ = json.NewDecoder(response.Body).Decode(&refusal.Body) // The status says enough if this fails.
	return nil, fmt.Errorf("%s %s: %w", method, url, refusal)
}
