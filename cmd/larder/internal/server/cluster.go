package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/larder/larder/cmd/larder/internal/accounts"
	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
	"github.com/larder/larder/warmers/kube"
)

// clusterSettings say what the server does in Kubernetes.
type clusterSettings struct {
	mode   string
	config kube.Config
	budget Size
	expiry time.Duration

	generatedSecret      string
	webhookListen        string
	webhookService       string
	webhookConfiguration string
	webhookTLS           tlsSettings
	ephemeral            bool

	readerAccount string
	adminAccount  string
}

func addKubeconfigFlags(flags *pflag.FlagSet, kubeconfig, prePull *string) {
	flags.StringVar(kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: the pod's service account)")
	flags.StringVar(prePull, "pre-pull-configmap", "",
		"`name` of the ConfigMap that turns pre-pulling on, and after which its jobs are named")
}

func (s *clusterSettings) addFlags(flags *pflag.FlagSet) {
	c := &s.config
	addKubeconfigFlags(flags, &c.Kubeconfig, &c.PrePull)
	flags.StringVar(&s.mode, "kubernetes", "off",
		"`scope` in which to watch Kubernetes: namespace, cluster, or off, which removes its lists")
	flags.StringVar(&c.Install, "install-name", "",
		"`name` of the server's StatefulSet, without which it reports no coverage of nodes; the agent's is NAME-agent")
	flags.BoolVar(&c.ImageCaches, "image-caches", false, "read kube-fledged ImageCaches as lists")
	flags.BoolVar(&c.Discover, "discover", false, "find the images that workloads use, and keep them warm")
	flags.StringVar(&c.NamespaceSelector, "discover-namespaces", "",
		"label `selector` of the namespaces to discover in")
	flags.StringVar(&c.WorkloadSelector, "discover-selector", "", "label `selector` of the workloads to discover")
	flags.StringSliceVar(&c.CustomKinds, "discover-kind", nil,
		"custom kind to discover too, as `GROUP/VERSION/RESOURCE` (repeatable)")
	flags.DurationVar(&c.Refresh, "discover-refresh", 15*time.Minute, "time between checks of a discovered image")
	flags.Var(&s.budget, "discover-budget", "disk space that discovered images may pin; 0 for half of --max-size")
	flags.DurationVar(&s.expiry, "discover-lapse", 72*time.Hour,
		"how long a discovered image stays pinned after the last workload stops naming it")
	flags.StringSliceVar(&c.PrePullNamespaces, "pre-pull-namespace", nil,
		"`namespace` whose lists and workloads may be pre-pulled onto nodes (repeatable)")
	flags.BoolVar(&c.PrePullPrivate, "pre-pull-private", false,
		"pre-pull private images too, which any pod on the node can then run")
	flags.StringVar(&s.generatedSecret, "generated-secret", "",
		"`name` of a Secret in which to make and keep an admin token and a webhook certificate")
	flags.StringVar(&s.webhookListen, "webhook-listen", "", "`address` of the validating webhook")
	flags.StringVar(&s.webhookService, "webhook-service", "larder",
		"`name` of the Service that the generated certificate is for")
	flags.StringVar(&s.webhookConfiguration, "webhook-configuration", "",
		"`name` of the webhook configuration that is to trust the generated certificate")
	s.webhookTLS.addFlags(flags, "webhook-", "webhook")
	flags.StringVar(&s.readerAccount, "reader-account", "",
		"`name` of the ServiceAccount whose tokens may read the admin API")
	flags.StringVar(&s.adminAccount, "admin-account", "",
		"`name` of the ServiceAccount whose tokens may use all of the admin API")
	flags.BoolVar(&s.ephemeral, "ephemeral", false, "warn in the status that the cache is lost when the pod is deleted")
}

func (s *clusterSettings) check() error {
	c := s.config
	needsKubernetes := c.Discover || c.ImageCaches || c.PrePull != "" || s.generatedSecret != "" || s.webhookListen != ""
	switch {
	case !slices.Contains([]string{"", "off", "namespace", "cluster"}, s.mode):
		return fmt.Errorf("--kubernetes must be off, namespace or cluster, not %q", s.mode)
	case needsKubernetes && !s.on():
		return errors.New("discovery, ImageCaches, pre-pulling, the generated Secret and the webhook need --kubernetes")
	case s.hasAccounts() && !s.on():
		return errors.New("--reader-account and --admin-account need --kubernetes")
	case s.hasAccounts() && s.readerAccount == s.adminAccount:
		return errors.New("--reader-account and --admin-account must differ")
	case s.webhookListen != "" && s.generatedSecret == "" && s.webhookTLS.cert == "":
		return errors.New("the webhook needs --webhook-tls-cert or --generated-secret")
	case s.expiry < 0:
		return errors.New("--discover-lapse cannot be negative")
	}
	return nil
}

func (s *clusterSettings) on() bool { return s.mode == "namespace" || s.mode == "cluster" }

// InCluster reports whether the server runs as the chart or its manifests install it.
func (s *Settings) InCluster() bool { return s.cluster.on() && s.cluster.config.Install != "" }

func (s *clusterSettings) hasAccounts() bool { return s.readerAccount != "" || s.adminAccount != "" }

// wireWarmer also starts the controller, since each needs the other.
func (s *Server) wireWarmer(ctx context.Context, p *parts) (err error) {
	cluster := s.settings.cluster
	platforms, _ := oci.ParsePlatforms(s.settings.Platforms) // They have been checked.
	config := warmers.Config{
		Mirror:    p.mirror,
		Store:     p.store,
		Upstreams: p.upstreams,
		Grants:    p.grants,
		Fleet:     p.fleet,
		Verifier:  p.verifier,
		Moves:     p.moves,
		Platforms: platforms,
		TagTTL:    s.settings.TagTTL,
		Grace:     s.settings.PinGrace,
		Files:     s.settings.WarmFiles,
		Log:       s.log,
		Meter:     p.meters.lists,
		Budget:    int64(cmp.Or(cluster.budget, s.settings.MaxSize/2)),
		Lapse:     cluster.expiry,

		AwaitHeadroom: p.headroom.await,
	}
	if cluster.on() {
		cluster.config.Namespaced = cluster.mode == "namespace"
		cluster.config.Admission = cluster.webhookListen != ""
		if external, given := text.ParseBaseURL(s.settings.access.externalURL); given {
			cluster.config.ExternalHost = external.Hostname()
		}
		cluster.config.Log = s.log
		cluster.config.Meter = p.meters.general
		cluster.config.Mirror = p.mirror
		cluster.config.Fleet = p.fleet
		cluster.config.Platforms = platforms
		p.controller, err = kube.New(cluster.config)
		if err != nil {
			return err
		}
		config.Secrets = p.controller.Keyring
	}
	p.warmer, err = warmers.New(config)
	if err != nil {
		return err
	}
	s.onClose(p.warmer.Close)
	if p.controller == nil {
		// With Kubernetes switched off, nothing else could ever remove them.
		p.warmer.SetNodePlatforms(nil)
		for _, source := range []string{warmers.FromCluster, warmers.FromAdmission} {
			p.warmer.Declare(source, func(warmers.Key) bool { return true }, nil)
		}
		return nil
	}

	p.controller.Start(p.warmer)
	s.onClose(p.controller.Close)
	if cluster.generatedSecret != "" {
		p.generated = p.controller.Generate(cluster.generatedSecret, cluster.webhookService, cluster.webhookConfiguration)
	}
	return s.wireWebhook(ctx, p)
}

func (s *Server) wireWebhook(ctx context.Context, p *parts) error {
	cluster := s.settings.cluster
	if cluster.webhookListen == "" {
		return nil
	}
	if cluster.webhookTLS.cert == "" {
		cluster.webhookTLS.generated = p.generated.Certificate
	}
	p.webhook.Handle("/", cluster.webhookTLS.requireClient(p.controller.Webhook()))
	hook, err := s.listen(ctx, "--webhook-listen", cluster.webhookListen, cluster.webhookTLS, p.webhook)
	s.others = append(s.others, hook)
	return err
}

// wireAccounts lets the reader and admin accounts into the API, on the admin listener and the webhook's.
func (s *Server) wireAccounts(p *parts, config *api.Config) error {
	cluster := s.settings.cluster
	if !cluster.hasAccounts() {
		return nil
	}
	checker, err := accounts.New(accounts.Config{
		Kubeconfig: cluster.config.Kubeconfig,
		Reader:     cluster.readerAccount,
		Admin:      cluster.adminAccount,
	})
	if err != nil {
		return fmt.Errorf("--reader-account and --admin-account: %w", err)
	}
	config.Access.Kubernetes = checker.Check

	// In a private cluster the control plane can reach only the webhook's port. Its
	// service proxy has no client certificate, so none is asked for.
	onWebhook := *config
	onWebhook.Access = api.Access{Kubernetes: checker.Check}
	p.webhook.Handle(api.Prefix, api.NewHandler(onWebhook))
	return nil
}
