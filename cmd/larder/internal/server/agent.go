package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/warmers/kube/agent"
)

// AgentSettings is the configuration of larder node-agent.
type AgentSettings struct {
	UpstreamSettings
	logSettings
	config    agent.Config
	listen    string
	adoptOnly bool
}

// AddFlags declares the settings, with their defaults.
func (s *AgentSettings) AddFlags(flags *pflag.FlagSet) {
	s.AddNameFlags(flags)
	s.addLogFlags(flags)
	c := &s.config
	addKubeconfigFlags(flags, &c.Kubeconfig, &c.PrePull)
	flags.StringVar(&s.listen, "agent-listen", "127.0.0.1:5003", "`address` of the agent's metrics")
	flags.StringVar(&c.Node, "node-name", "", "`name` of this node")
	flags.StringVar(&c.Pod, "pod-name", "", "`name` of the agent's pod")
	flags.StringVar(&c.DaemonSet, "daemon-set", "",
		"`name` of the agent's DaemonSet and service account; "+
			"without it, the hosts files go whenever the agent stops, and it writes no NodeMirror")
	flags.BoolVar(&s.adoptOnly, "adopt-only", false, "check the settings, take over the hosts files, and exit")
	flags.StringVar(&c.Service, "mirror-service", "", "`name` of the mirror's Service, in the agent's namespace")
	flags.StringVar(&c.Hosts.Mirror, "mirror", "", "`URL` of the mirror, in place of the Service's address")
	flags.StringVar(&c.CAFile, "mirror-ca", "", "CA `file` of an https mirror, which is copied to the node")
	flags.StringSliceVar(&c.Hosts.Except, "except", nil,
		"upstream `NAME` to leave out, where * is anything (repeatable)")
	flags.StringVar(&c.Hosts.Spegel.Address, "spegel", "", "`HOST:PORT` of this node's Spegel, to ask before the mirror")
	flags.StringVar(&c.Dir, "hosts-dir", "/etc/containerd/certs.d", "containerd's config_path `folder`")
	flags.StringVar(&c.Socket, "runtime-socket", "/run/containerd/containerd.sock",
		"`path` of the runtime's CRI socket")
	flags.StringVar(&c.StartupTaint, "startup-taint", "",
		"`key` of a taint to remove once the node pulls through the mirror")
	flags.DurationVar(&c.StartupTimeout, "startup-timeout", 2*time.Minute, "when that taint is removed in any case")
	flags.IntVar(&c.ConcurrentPulls, "concurrent-pulls", 2, "images that are pre-pulled at once")
}

// InDaemonSet reports whether the agent runs as the chart installs it.
func (s *AgentSettings) InDaemonSet() bool { return s.config.DaemonSet != "" }

// RunAgent works until ctx ends.
func RunAgent(ctx context.Context, s AgentSettings, logs io.Writer) error {
	upstreams, err := s.Config()
	if err := cmp.Or(err, s.checkLogging()); err != nil {
		return err
	}

	s.config.Hosts.Upstreams = upstreams.Names()
	s.config.Log = s.newLogger(logs)
	slog.SetDefault(s.config.Log) // Package background logs there.
	LimitMemory(ctx, s.config.Log)
	metrics, err := newMeters()
	if err != nil {
		return err
	}
	s.config.Meter = metrics.general
	a, err := agent.New(s.config)
	if err != nil {
		return err
	}

	if s.adoptOnly {
		return a.Prepare(ctx)
	}

	server := &http.Server{Handler: metrics.handler, ReadHeaderTimeout: 10 * time.Second}
	err = serveMetrics(ctx, server, s.listen)
	if errors.Is(err, syscall.EADDRINUSE) && s.config.DaemonSet != "" {
		// In an upgrade the previous agent stops only once this one runs.
		s.config.Log.Info("the metrics wait for their port", "address", s.listen)
		background.Go(func() {
			pause.Until(ctx, time.Second, func() bool { return serveMetrics(ctx, server, s.listen) == nil })
		})
	} else if err != nil {
		return err
	}
	return errors.Join(a.Run(ctx), server.Close())
}

func serveMetrics(ctx context.Context, server *http.Server, address string) error {
	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("--agent-listen: %w", err)
	}
	background.Go(func() { _ = server.Serve(socket) }) // It ends with Close.
	return nil
}
