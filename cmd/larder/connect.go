package main

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/cluster"
	"github.com/larder/larder/cmd/larder/internal/server"
	"github.com/larder/larder/warmers/api"
)

// connection chooses the server that a command calls: one at an address, or an install in a cluster.
type connection struct {
	cmd     *cobra.Command
	role    cluster.Role
	direct  directSettings
	cluster cluster.Options
	// upstreams is set for a command that may contact registries itself.
	upstreams *server.UpstreamSettings
}

func (c *connection) addFlags() {
	flags := c.cmd.Flags()
	c.direct.addFlags(flags)
	flags.StringVar(&c.cluster.Kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: $KUBECONFIG or ~/.kube/config)")
	flags.StringVar(&c.cluster.Context, "context", "", "`name` of the kubeconfig's context")
	flags.StringVarP(&c.cluster.Namespace, "namespace", "n", "",
		"`namespace` of the install (default: the context's, then larder, then any)")
}

// open also completes the command's settings.
func (c *connection) open() (api.Client, error) {
	// The command line is looked at alone first. The file's kubeconfig, for one, may be meant for larder serve.
	namesServer := c.direct.given()
	namesCluster := c.cluster != cluster.Options{}
	if err := resolveSettings(c.cmd, c.upstreams); err != nil {
		return api.Client{}, err
	}
	switch {
	case namesServer && namesCluster:
		return api.Client{}, errors.New("--server, --token-file and the TLS flags are for calling a server directly, " +
			"so they do not go with --context, --namespace or --kubeconfig")
	case namesServer:
		return c.direct.client()
	case namesCluster, runsAsPlugin(c.cmd):
		return c.openInstall()
	case c.direct.given(), listens(c.cmd.Context(), localAddress), !c.cluster.HasKubeconfig():
		return c.direct.client()
	}
	return c.fallBackOnKubeconfig()
}

func listens(ctx context.Context, address string) bool {
	dialer := net.Dialer{Timeout: time.Second}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}

func (c *connection) openInstall() (api.Client, error) {
	install, err := c.findInstall()
	if err != nil {
		return api.Client{}, err
	}
	return install.Client(c.role), nil
}

// fallBackOnKubeconfig says which install it has chosen, since the user did not ask for a cluster.
func (c *connection) fallBackOnKubeconfig() (api.Client, error) {
	install, err := c.findInstall()
	if err != nil {
		c.cmd.PrintErrf("larder: nothing listens on %s, so the kubeconfig was tried\n", localAddress)
		return api.Client{}, err
	}
	c.cmd.PrintErrln("larder: using", install)
	return install.Client(c.role), nil
}

func (c *connection) findInstall() (cluster.Install, error) {
	kubernetes, err := cluster.Open(c.cluster, "larder/"+server.Version())
	if err != nil {
		return cluster.Install{}, err
	}
	return kubernetes.Find(c.cmd.Context(), c.role)
}
