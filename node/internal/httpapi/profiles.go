package httpapi

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"path"
	"runtime/pprof"
	"time"

	"github.com/braidmq/braidmq/internal/platform/wake"
)

// This file does not use net/http/pprof, because importing that opens the same routes, unguarded,
// on the http.DefaultServeMux of any program that embeds a node.

const defaultProfileSeconds = 30

var errTooManyProfiles = errors.New("this node has too many requests for profiles waiting")

// profileCPU takes a CPU profile. If the API is interrupted, it sends the samples that it has so far.
func (*API) profileCPU(w http.ResponseWriter, r *request) error {
	var profile bytes.Buffer
	if err := pprof.StartCPUProfile(&profile); err != nil {
		return failf(http.StatusConflict, "%w: wait for that profile to end", err)
	}
	wake.Sleep(r.Context(), time.Duration(r.number("seconds", defaultProfileSeconds))*time.Second)
	pprof.StopCPUProfile()
	return replyBytes(w, http.StatusOK, "application/octet-stream", profile.Bytes())
}

// profile sends the profile that the last part of the path names. Taking one may stop every goroutine for a moment.
func (a *API) profile(w http.ResponseWriter, r *request) error {
	debug := r.number("debug", 0)
	ctx, cancel := context.WithTimeoutCause(r.Context(), clusterTimeout, errTooManyProfiles)
	defer cancel()
	body, release, err := readWithinBudget(ctx, a, func() (_ []byte, size int, err error) {
		var profile bytes.Buffer
		if gaveUp := a.profiles.run(ctx, func() { err = pprof.Lookup(path.Base(r.URL.Path)).WriteTo(&profile, debug) }); gaveUp != nil {
			return nil, 0, a.unavailable(gaveUp)
		}
		return profile.Bytes(), profile.Cap(), err
	})
	if err != nil {
		return err
	}
	defer release()
	contentType := "application/octet-stream"
	if debug > 0 {
		contentType = "text/plain; charset=utf-8"
	}
	return replyBytes(w, http.StatusOK, contentType, body)
}
