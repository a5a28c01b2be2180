package node

import (
	"fmt"
	"time"
)

// Reload reads the node's files again, all but the cluster key, and asks hooks again about the
// clients that they admitted. It cuts off each client whose credentials no longer hold. If any
// file is bad, nothing changes. POST /v1/reload calls it, and so does braidmq serve on SIGHUP.
func (n *Node) Reload() error {
	n.reloading.Lock()
	defer n.reloading.Unlock()
	began := time.Now()
	loaded, err := n.config.loadCredentials()
	n.api.Reloaded(err)
	if err != nil {
		n.config.Logger.Error("the reload has failed, and the old rules stay in force", "error", err)
		return fmt.Errorf("the old rules stay in force: %w", err)
	}
	n.credentials.Store(loaded)
	n.api.SetTokens(n.adminTokens())
	n.bridge.Reload(loaded.rules)
	n.config.Logger.Info("reloaded", "took", time.Since(began).Round(time.Millisecond))
	return nil
}
