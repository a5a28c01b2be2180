package httpapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"path"
	"runtime/pprof"
	"time"

	"github.com/braidmq/braidmq/internal/platform/release"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/protocol/backup"
)

// getBackup sends one backup at a time, because each keeps the files that retention deletes meanwhile on disk.
func (a *API) getBackup(w http.ResponseWriter, r *request) error {
	if !a.backingUp.TryLock() {
		return failf(http.StatusConflict, "this node is already sending a backup: wait for that, or ask another node")
	}
	defer a.backingUp.Unlock()
	w.Header().Set("Content-Type", "application/x-tar")
	if r.Method == http.MethodHead {
		return nil
	}
	cluster := a.Replicator.Status()
	manifest := backup.Manifest{
		Format: backup.Format, Release: release.Version(), Node: cluster.Origin.Node, Generation: cluster.Generation,
		Taken: time.Now().UTC().Truncate(time.Second), Position: a.Store.Head().Position,
	}
	var (
		export io.ReadCloser
		err    error
	)
	// An export is a job because it starts with a flush, even if the client then reads nothing.
	if gaveUp := a.exports.run(r.Context(), func() { export, manifest.StoreBytes, err = a.Store.Export() }); gaveUp != nil {
		return a.unavailable(gaveUp)
	}
	if err != nil {
		return err
	}
	defer export.Close()
	if err := backup.Write(pacedDownload{newPacer(r.Context()), w}, manifest, export); err != nil {
		a.Logger.Warn("a backup was cut short", "error", err)
		panic(http.ErrAbortHandler) // The client must not take a partial backup for a whole one.
	}
	a.Logger.Info("sent a backup", "position", uint64(manifest.Position), "bytes", manifest.StoreBytes)
	return nil
}

// pacedDownload paces the work between the writes of a response, which may take any time while the client keeps reading.
type pacedDownload struct {
	pacer *wake.Pacer
	w     http.ResponseWriter
}

func (d pacedDownload) Write(p []byte) (int, error) {
	if err := d.pacer.Pause(); err != nil {
		return 0, err
	}
	defer d.pacer.Resume()
	if err := write(d.w, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

const defaultProfileSeconds = 30

var errTooManyProfiles = errors.New("this node has too many requests for profiles waiting")

// profileCPU sends the samples that it has so far if the API is interrupted. The profiles do not use net/http/pprof,
// because importing that opens the same routes, unguarded, on the http.DefaultServeMux of a program that embeds a node.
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
	body, free, err := readWithinBudget(ctx, a, func() (_ []byte, size int, err error) {
		var profile bytes.Buffer
		if gaveUp := a.profiles.run(ctx, func() { err = pprof.Lookup(path.Base(r.URL.Path)).WriteTo(&profile, debug) }); gaveUp != nil {
			return nil, 0, a.unavailable(gaveUp)
		}
		return profile.Bytes(), profile.Cap(), err
	})
	if err != nil {
		return err
	}
	defer free()
	contentType := "application/octet-stream"
	if debug > 0 {
		contentType = "text/plain; charset=utf-8"
	}
	return replyBytes(w, http.StatusOK, contentType, body)
}
