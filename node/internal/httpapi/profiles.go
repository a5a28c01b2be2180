package httpapi

import (
	"bytes"
	"net/http"
	"path"
	"runtime/pprof"
	"strconv"
	"time"

	"github.com/braidmq/braidmq/internal/wake"
)

// Package net/http/pprof would do this, but importing it opens the same routes, unguarded,
// on the http.DefaultServeMux of any program that embeds a node.

const usualProfileSeconds, mostProfileSeconds = 30, 300

// profileCPU answers with what it has if the node is interrupted.
func (*API) profileCPU(w http.ResponseWriter, r *request) error {
	seconds := usualProfileSeconds
	if text := r.query.Get("seconds"); r.query.Has("seconds") {
		if seconds, _ = strconv.Atoi(text); seconds < 1 || seconds > mostProfileSeconds {
			return failf(http.StatusBadRequest, "parameter seconds must be a number from 1 to %d, not %.40q", mostProfileSeconds, text)
		}
	}
	var profile bytes.Buffer
	if err := pprof.StartCPUProfile(&profile); err != nil {
		return failf(http.StatusConflict, "%w: wait for that profile to end", err)
	}
	wake.After(r.Context(), time.Duration(seconds)*time.Second)
	pprof.StopCPUProfile()
	replyWith(w, http.StatusOK, "application/octet-stream", profile.Bytes())
	return nil
}

// profile serves the one that the path ends in.
func (*API) profile(w http.ResponseWriter, r *request) error {
	debug, _ := strconv.Atoi(r.query.Get("debug"))
	if w.Header().Set("Content-Type", "application/octet-stream"); debug > 0 {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	}
	if pprof.Lookup(path.Base(r.URL.Path)).WriteTo(download{r.Context(), w}, debug) != nil {
		panic(http.ErrAbortHandler) // so that no client takes it for whole
	}
	return nil
}
