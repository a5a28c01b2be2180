package node

import (
	"crypto/tls"
	"fmt"
	"time"
)

// tlsFor gives each handshake what was loaded last, unless the embedder has its own.
func (n *Node) tlsFor(pick func(*credentials) *tls.Config) *tls.Config {
	if n.config.TLSCertFile == "" {
		return n.config.TLS
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return pick(n.credentials.Load()), nil }}
}

// Reload reads the node's files again, all but the cluster key, and asks hooks again about the
// clients that they admitted. It cuts off each client whose credentials no longer hold. If any
// file is bad, nothing changes. The braidmq command calls it on SIGHUP.
func (n *Node) Reload() error {
	n.reloading.Lock()
	defer n.reloading.Unlock()
	began := time.Now()
	loaded, err := n.config.loadCredentials()
	if n.api.Reloaded(err); err != nil {
		n.config.Logger.Error("the reload has failed, and the old rules stay in force", "error", err)
		return fmt.Errorf("the old rules stay in force: %w", err)
	}
	n.credentials.Store(loaded)
	n.api.SetTokens(loaded.adminTokens)
	n.bridge.Reload(loaded.rules)
	n.config.Logger.Info("reloaded", "took", time.Since(began).Round(time.Millisecond))
	return nil
}
