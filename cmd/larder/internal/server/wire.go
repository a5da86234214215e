package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/trace"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/registry"
	"github.com/larder/larder/registry/access"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
	"github.com/larder/larder/warmers/kube"
	"github.com/larder/larder/warmers/preflight"
)

// parts holds the components that the wiring steps build and hand to each other.
type parts struct {
	meters     meters
	tracer     trace.Tracer
	store      *storage.Store
	fleet      *peers.Fleet // nil for a server that runs alone
	upstreams  *upstream.Set
	moves      *moves.Tracker
	mirror     *mirror.Mirror
	activity   *registry.Activity
	headroom   *headroom
	grants     *access.Grants
	verifier   preflight.Verifier // nil without a policy for signatures
	warmer     *warmers.Warmer
	controller *kube.Controller // nil outside Kubernetes
	generated  *kube.Generated
	admin      *http.ServeMux
	webhook    *http.ServeMux
}

func (s *Server) wire(ctx context.Context) error {
	p := &parts{
		activity: registry.NewActivity(),
		headroom: newHeadroom(),
		admin:    http.NewServeMux(),
		webhook:  http.NewServeMux(),
	}
	steps := []func(context.Context, *parts) error{
		s.wireTelemetry,
		s.wireUpstreams,
		s.wirePolicies,
		s.wireStore,
		s.wireMirror,
		s.wirePullAPI,
		s.wireWarmer,
		s.wireAdminAPI,
	}
	for _, step := range steps {
		if err := step(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) wireTelemetry(ctx context.Context, p *parts) (err error) {
	p.meters, err = newMeters()
	if err != nil {
		return err
	}
	var flushTraces func(context.Context) error
	p.tracer, flushTraces = newTracer(ctx, s.log)
	s.onClose(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), traceFlushTimeout)
		defer cancel()
		if err := flushTraces(ctx); err != nil {
			s.log.Warn("the last traces were not exported", "cause", err)
		}
	})
	return nil
}

func (s *Server) wireUpstreams(_ context.Context, p *parts) error {
	origins, err := s.settings.Config()
	if err != nil {
		return err
	}
	origins.Log = s.log
	origins.Meter = p.meters.general
	origins.Offline = s.settings.Offline
	origins.ProbeInterval = s.settings.ProbeInterval
	p.upstreams, err = upstream.NewSet(origins)
	if err != nil {
		return err
	}
	s.onClose(p.upstreams.Close)
	s.log.Info("allowed upstreams", "names", strings.Join(origins.Names(), ","))
	if name := oci.CanonicalHost(s.settings.DefaultUpstream); name != oci.DockerHub {
		if _, err := p.upstreams.Origin(name); err != nil {
			return fmt.Errorf("--default-upstream: %w", err)
		}
	}
	return nil
}

func (s *Server) wirePolicies(_ context.Context, p *parts) (err error) {
	if err := s.settings.checkScopes(p.upstreams); err != nil {
		return err
	}
	p.verifier, err = s.settings.Verifier()
	return err
}

func (s *Server) wireMirror(ctx context.Context, p *parts) (err error) {
	// The fleet needs the admin listener's address.
	s.admin, err = s.listen(ctx, "--admin-listen", s.settings.AdminListen, s.settings.access.adminTLS, p.admin)
	if err != nil {
		return err
	}
	p.fleet, err = s.wireFleet(ctx, p.store, p.meters.general)
	if err != nil {
		return err
	}
	if err := s.wireMoves(p); err != nil {
		return err
	}
	cache := mirror.Config{
		Moves:         p.moves,
		Store:         p.store,
		Upstreams:     p.upstreams,
		TagTTL:        s.settings.TagTTL,
		PrefetchLimit: int64(s.settings.PrefetchLimit),
		Log:           s.log,
		Meter:         p.meters.general,
	}
	if p.fleet != nil {
		cache.Fleet = p.fleet
		p.upstreams.ShareLimits(p.fleet)
		p.admin.Handle(peers.Prefix, p.fleet)
	}
	p.mirror = mirror.New(cache)
	s.onClose(p.mirror.Close)
	return nil
}

func (s *Server) wireMoves(p *parts) (err error) {
	config := moves.Config{Rules: s.settings.tagDelays, Store: p.store, Log: s.log}
	if p.fleet != nil {
		config.Redis = p.fleet.Redis
		config.ObjectStore = p.fleet.ObjectStore()
	}
	p.moves, err = moves.Open(config)
	if err == nil {
		s.onClose(p.moves.Close)
	}
	return err
}

func (s *Server) wirePullAPI(ctx context.Context, p *parts) error {
	config := registry.Config{
		Mirror:           p.mirror,
		DefaultUpstream:  s.settings.DefaultUpstream,
		MaxBlobResponses: int(s.settings.MaxBlobResponses),
		Log:              s.log,
		Meter:            p.meters.general,
		Tracer:           p.tracer,
		Activity:         p.activity,
	}
	if err := s.wireAccess(&config, *p); err != nil {
		return err
	}
	p.grants = config.Grants
	pull, err := registry.NewHandler(config)
	if err != nil {
		return err
	}
	secure := s.settings.access.pullTLS
	s.pull, err = s.listen(ctx, "--listen", s.settings.Listen, secure, secure.requireClient(p.headroom.watch(pull)))
	return err
}

func (s *Server) wireAdminAPI(_ context.Context, p *parts) error {
	p.admin.Handle("GET /{$}", api.Page())
	p.admin.Handle("GET /page/", api.Page())
	p.admin.Handle("GET /metrics", p.meters.handler)
	p.admin.HandleFunc("GET /healthz", s.serveHealth)
	p.admin.HandleFunc("GET /readyz", s.serveReadiness)
	config := api.Config{
		Warmer:    p.warmer,
		Store:     p.store,
		Upstreams: p.upstreams,
		Fleet:     p.fleet,
		Log:       s.log,
		Activity:  p.activity,
		Version:   Version(),
		Access:    s.adminAccess(p),
		PullURL:   s.pullURL(p),
		Policies:  s.settings.policies(),
		Warnings:  func() []string { return s.warnings(p) },
	}
	if p.controller != nil {
		config.Namespace = p.controller.Namespace()
		config.Coverage = p.controller.Coverage
		config.WorkloadsOf = p.controller.WorkloadsOf
		if p.controller.PrePulls() {
			config.PrePullOf = p.controller.PrePullOf
		}
	}
	if err := s.wireAccounts(p, &config); err != nil {
		return err
	}
	handler := api.NewHandler(config)
	p.admin.Handle(api.Prefix, s.settings.access.adminTLS.requireClient(handler))
	p.admin.Handle(api.NotificationsPath, handler) // Registries have no client certificate to send.
	return nil
}

// pullURL has no host if the server listens on every address and has no better name.
func (s *Server) pullURL(p *parts) string {
	if s.settings.access.externalURL != "" {
		return s.settings.access.externalURL
	}
	address := s.pull.Addr().(*net.TCPAddr)
	var host string
	if install := s.settings.cluster.config.Install; install != "" && p.controller != nil {
		host = install + "." + p.controller.Namespace() + ".svc"
	} else if !address.IP.IsUnspecified() {
		host = address.IP.String()
	}
	return s.settings.access.pullTLS.scheme() + net.JoinHostPort(host, strconv.Itoa(address.Port))
}

func (s *Server) adminAccess(p *parts) api.Access {
	access := api.Access{Loopback: s.admin.Addr().(*net.TCPAddr).IP.IsLoopback()}
	if file := s.settings.NotificationTokenFile; file != "" {
		access.NotificationToken = func() (string, error) { return text.ReadSecret(file) }
	}
	switch {
	case s.settings.AdminTokenFile != "":
		access.Token = func() (string, error) { return text.ReadSecret(s.settings.AdminTokenFile) }
	case p.generated != nil:
		access.Token = p.generated.Token
	case !access.Loopback && !s.settings.cluster.hasAccounts():
		s.log.Warn("the admin API is off: on this address it needs --admin-token-file")
	}
	return access
}
