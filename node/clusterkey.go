package node

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/braidmq/braidmq/internal/auth/secret"
	"github.com/braidmq/braidmq/internal/auth/textfile"
)

// clusterKeys returns the keys that guard the cluster port, or none if that port stays open. A node that authenticates
// its clients always has a key, because otherwise any local user could join it and receive every message.
func (c Config) clusterKeys() ([]string, error) {
	if c.ClusterKeyFile != "" || !c.authenticatesClients() {
		return textfile.Load("cluster-key-file", c.ClusterKeyFile, secret.Parse)
	}
	path, err := userKeyFile()
	switch {
	case err == nil:
		c.Logger.Info("the cluster port takes only peers that have this user's key", "file", path)
		return textfile.Load("cluster-key-file", path, secret.Parse)
	case len(c.Join) > 0:
		return nil, fmt.Errorf("a node that checks its clients needs a cluster key, and cannot use one of this user's (%s): %s", err.Error(), clusterKeyRemedy)
	}
	c.Logger.Info("no peer can join this node: to allow that, give every node the same --cluster-key-file", "cause", err)
	return []string{secret.New()}, nil
}

// userKeyFile returns the path of the key that this OS user's nodes share, and creates it if it is missing. It is outside
// the data directories, so that a wiped node can still join its peers.
func userKeyFile() (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "braidmq", "cluster.key")
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return path, createSharedKey(path)
	}
	if err == nil && info.Mode().Perm()&0o077 != 0 && runtime.GOOS != "windows" {
		err = fmt.Errorf("other users have access to %s, so delete it", path)
	}
	return path, err
}

// createSharedKey hard-links a finished file to path. Of nodes that start at once the first wins, and none reads half a key.
func createSharedKey(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft := path + "." + rand.Text()
	if err := secret.CreateFile(draft, []byte(secret.New()+"\n")); err != nil {
		return err
	}
	err := os.Link(draft, path)
	if errors.Is(err, fs.ErrExist) {
		err = nil
	}
	return errors.Join(err, os.Remove(draft))
}
