package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/registry/oci"
)

// Defaults for settings that are left at zero.
const (
	DefaultStallTimeout = 30 * time.Second
	defaultMaxRequests  = 64
)

// builtIn are the well-known public registries.
var builtIn = []string{
	oci.DockerHub, "cgr.dev", "docker.elastic.co", "gcr.io", "ghcr.io", "mcr.microsoft.com", "nvcr.io",
	"public.ecr.aws", "quay.io", "registry.access.redhat.com", "registry.gitlab.com", "registry.k8s.io",
}

// Config holds the upstreams that may be contacted, and the settings for reaching them.
type Config struct {
	Upstreams   []Upstream
	Credentials []NamedCredential
	// NoBuiltIn leaves the well-known public registries off the allow list.
	NoBuiltIn bool
	// Offline makes every call fail as unreachable, with nothing sent.
	Offline bool
	// AllowAny allows every host, as if it had been named. It is for a command
	// that acts for one user, never for a server.
	AllowAny bool
	// AllowNetworks are private ranges that public upstreams may lead to.
	AllowNetworks []netip.Prefix
	// DockerConfig is the path of a Docker config file with credentials.
	DockerConfig string
	// StallTimeout ends a request that has made no progress for so long.
	StallTimeout time.Duration
	// ProbeInterval is how old the health of an upstream in use may get before it is probed. Zero is for never.
	ProbeInterval time.Duration
	UserAgent     string
	// Dial, if set, makes the direct connections. The addresses that it reaches are not checked.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	Log   *slog.Logger
	Meter metric.Meter
}

// Upstream is the settings of one registry, or of all that match a wildcard.
type Upstream struct {
	// Name is the host in image names. "*" stands for any run of characters.
	Name string `yaml:"name"`
	// URL is where the registry is, by default https://NAME. Its path may go on
	// after /v2, to prefix every repository.
	URL string `yaml:"url"`
	// URLs, in place of URL, are tried in order, such as a company's mirror and then the registry itself.
	URLs []EndpointConfig `yaml:"urls"`

	CAFile   string `yaml:"ca-file"`
	CertFile string `yaml:"cert-file"`
	KeyFile  string `yaml:"key-file"`

	Username     string `yaml:"username"`
	PasswordFile string `yaml:"password-file"`
	// CredentialProvider is a kubelet credential provider plugin, with its arguments.
	CredentialProvider []string `yaml:"credential-provider"`
	// Credentials, if it is "ecr", "gar" or "acr", logs in with the identity that the process has in that cloud.
	Credentials string `yaml:"credentials"`
	// CredentialsFor limits credentials to the repositories that match.
	CredentialsFor []string `yaml:"credentials-for"`

	// Allow, if set, limits the mirror to the repositories that match.
	// Deny refuses those that match, even if they are allowed.
	Allow []string `yaml:"allow"`
	Deny  []string `yaml:"deny"`

	MaxRequests int `yaml:"max-requests"`
	// MaxBandwidth limits blob downloads, in bytes a second, such as "50MiB".
	MaxBandwidth string `yaml:"max-bandwidth"`
	// Prefetch, if false, keeps the mirror from fetching layers before a client asks for them.
	Prefetch *bool `yaml:"prefetch"`
}

// Names lists the allowed upstreams, wildcards included, in order.
func (c Config) Names() []string {
	var names []string
	for _, u := range c.all() {
		names = append(names, u.Name)
	}
	slices.Sort(names)
	return names
}

// all lists the configured upstreams, and then the built-in ones that they do not override.
func (c Config) all() []Upstream {
	all := slices.Clone(c.Upstreams)
	for i := range all {
		all[i].Name = oci.CanonicalHost(all[i].Name)
	}
	for _, name := range builtIn {
		if !c.NoBuiltIn && !slices.ContainsFunc(all, func(u Upstream) bool { return u.Name == name }) {
			all = append(all, Upstream{Name: name})
		}
	}
	return all
}

func (u Upstream) wildcard() bool { return strings.Contains(u.Name, "*") }

// Validate checks the settings without reading any file.
func (u Upstream) Validate() error {
	if err := u.validate(); err != nil {
		return fmt.Errorf("upstream %q: %w", u.Name, err)
	}
	return nil
}

func (u Upstream) bandwidth() (int64, error) {
	return text.ParseSize(strings.TrimSuffix(cmp.Or(u.MaxBandwidth, "0"), "/s"))
}

func (u Upstream) validate() error {
	if _, err := u.bandwidth(); err != nil {
		return fmt.Errorf("max-bandwidth is bytes a second, and %q is %w", u.MaxBandwidth, err)
	}

	commonLoginIsAmbiguous := len(u.URLs) > 1 || len(u.URLs) == 1 && u.URLs[0].hasLogin()
	switch {
	case !oci.ValidHost(strings.ReplaceAll(u.Name, "*", "x")):
		return errors.New("the name must be a host as it stands in image names, such as quay.io or *.example.com")
	case u.wildcard() && (u.URL != "" || len(u.URLs) > 0):
		return errors.New("a wildcard cannot have a URL")
	case u.URL != "" && len(u.URLs) > 0:
		return errors.New("give url or urls, not both")
	case u.common().hasLogin() && commonLoginIsAmbiguous:
		return errors.New("with urls, a login goes in the entry of the URL that it is for, so that no other URL gets it")
	case slices.ContainsFunc(u.URLs, func(e EndpointConfig) bool { return e.URL == "" }):
		return errors.New("each entry of urls needs a url")
	case u.MaxRequests < 0:
		return errors.New("max-requests cannot be negative")
	}

	if _, err := u.rules(); err != nil {
		return err
	}
	for _, e := range append(u.endpoints(), u.common()) {
		if err := e.validate(); err != nil {
			return err
		}
	}
	if u.wildcard() {
		return u.validateWildcardCloud()
	}
	addresses, err := u.addresses(u.Name)
	if err != nil {
		return err
	}
	return u.validateClouds(addresses)
}

func (u Upstream) maxRequests() int { return cmp.Or(u.MaxRequests, defaultMaxRequests) }
