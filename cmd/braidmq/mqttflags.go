package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/auth/clientcert"
	"github.com/braidmq/braidmq/internal/auth/textfile"
	"github.com/braidmq/braidmq/node"
)

const (
	// firstConnectTimeout is short, since a node that has never answered most likely means a wrong address.
	firstConnectTimeout = 10 * time.Second
	// finishTimeout is how long an interrupted command may take to finish what it began.
	finishTimeout = 10 * time.Second
)

// mqttFlags are the flags with which pub, sub and bench reach a cluster over MQTT.
type mqttFlags struct {
	nodes                     []string
	caFile, certFile, keyFile string
	user, password            string
	recoveryWindow            time.Duration
}

func (f *mqttFlags) define(cmd *cobra.Command) {
	f.defineConnection(cmd)
	f.recoveryWindow = time.Minute
	cmd.Flags().Var(seconds(&f.recoveryWindow), "recovery-window", "how long to go on trying when no node can be used; 0 is for ever (default: 10s at first, then 1m)")
	cmd.Flags().Lookup("recovery-window").DefValue = ""
}

func (f *mqttFlags) defineConnection(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(addressList(&f.nodes), "mqtt", "the nodes' `addresses` or mqtts:// URLs, comma-separated; also read from BRAIDMQ_MQTT (default "+node.Defaults().MQTT+")")
	// In Mosquitto's clients -h names the host, so here it is an error. If it meant help, a command copied from those
	// would send nothing and exit with 0.
	flags.Bool("help", false, "help for "+cmd.Name())
	flags.FuncP("host", "h", "", func(string) error { return errors.New("give the node as --mqtt HOST:PORT") })
	flags.Lookup("help").Hidden, flags.Lookup("host").Hidden = true, true
	flags.StringVar(&f.caFile, "tls-ca-file", "", "connect with TLS, and trust the certificates in this PEM `file`")
	flags.Var(fileName(&f.certFile), "tls-cert", "connect with TLS, and present the client certificate in this PEM `file`")
	flags.Var(fileName(&f.keyFile), "tls-key", "PEM `file` with that certificate's private key")
	flags.StringVarP(&f.user, "user", "u", "", "the user's `name`; also read from BRAIDMQ_USER")
	flags.StringVarP(&f.password, "password", "P", "", "the `password` or JWT; also read from BRAIDMQ_PASSWORD, which other users of this machine cannot see")
}

func (f *mqttFlags) cluster(cmd *cobra.Command) (client.Cluster, error) {
	// An unset shell variable must not quietly mean another cluster, or no TLS.
	switch given := cmd.Flags().Changed; {
	case given("mqtt") && len(f.nodes) == 0:
		return client.Cluster{}, errors.New("--mqtt needs an address")
	case given("tls-ca-file") && f.caFile == "":
		return client.Cluster{}, errors.New("--tls-ca-file needs a file's name")
	}
	if len(f.nodes) == 0 {
		f.nodes = splitList(cmp.Or(fromEnvironment("mqtt"), node.Defaults().MQTT))
	}
	c := client.Cluster{RecoveryWindow: f.recoveryWindow, Logger: newLogger(cmd, slog.LevelInfo)}
	c.Username, c.Password = cmp.Or(f.user, os.Getenv("BRAIDMQ_USER")), cmp.Or(f.password, os.Getenv("BRAIDMQ_PASSWORD"))
	for _, address := range f.nodes {
		c.Nodes = append(c.Nodes, dialable(address))
	}
	roots, rootsErr := textfile.Load("tls-ca-file", f.caFile, clientcert.ParseRoots)
	pairs, pairErr := textfile.KeyPair(f.certFile, f.keyFile)
	if roots != nil || pairs != nil {
		c.TLS = &tls.Config{RootCAs: roots, Certificates: pairs}
	}
	return c, cmp.Or(rootsErr, pairErr)
}

// connectContext limits the wait for the first connection, unless --recovery-window says how long to try.
func (f *mqttFlags) connectContext(ctx context.Context, cmd *cobra.Command) (context.Context, context.CancelFunc) {
	if cmd.Flags().Changed("recovery-window") {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, firstConnectTimeout,
		fmt.Errorf("no node could be used within %s (is one running and ready, with this --mqtt address?): %s", firstConnectTimeout, strings.Join(f.nodes, ",")))
}

func firstConnectError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errors.New("interrupted before any node could be used")
	}
	return err
}

func finishContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return withGracePeriod(ctx, finishTimeout, fmt.Errorf("interrupted, and no node answered within %s", finishTimeout))
}
