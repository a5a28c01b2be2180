package httpapi

import (
	"context"
	"net/http"
	"time"

	"github.com/braidmq/braidmq/internal/backup"
	"github.com/braidmq/braidmq/internal/release"
	"github.com/braidmq/braidmq/node/internal/datadir"
)

// backup allows one at a time, since each holds on to the files that retention frees meanwhile.
func (a *API) backup(w http.ResponseWriter, r *request) error {
	if err := a.catchUp(r); err != nil {
		return err
	}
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
		Format: datadir.Format, Release: release.Version(), Node: cluster.Origin.Node, Generation: cluster.Generation,
		Taken: time.Now().UTC().Truncate(time.Second), Position: a.Store.Head().Position,
	}
	export, size, err := a.Store.Export()
	if err != nil {
		return err
	}
	defer export.Close()
	manifest.StoreBytes = size
	if err := backup.Write(download{r.Context(), w}, manifest, export); err != nil {
		a.Logger.Warn("a backup was cut short", "error", err)
		panic(http.ErrAbortHandler) // so that no client takes it for whole
	}
	a.Logger.Info("sent a backup", "position", uint64(manifest.Position), "bytes", size)
	return nil
}

// download is an answer that takes as long as it makes progress.
type download struct {
	ctx context.Context
	w   http.ResponseWriter
}

func (d download) Write(p []byte) (int, error) {
	if err := context.Cause(d.ctx); err != nil {
		return 0, err
	}
	if err := write(d.w, p); err != nil {
		return 0, err
	}
	return len(p), nil
}
