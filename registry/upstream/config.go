package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path"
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

// Config says which upstreams may be contacted, and how.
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
	UserAgent    string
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

	CAFile   string `yaml:"ca-file"`
	CertFile string `yaml:"cert-file"`
	KeyFile  string `yaml:"key-file"`

	Username     string `yaml:"username"`
	PasswordFile string `yaml:"password-file"`
	// CredentialProvider is a kubelet credential provider plugin, with its arguments.
	CredentialProvider []string `yaml:"credential-provider"`
	// CredentialsFor limits credentials to the repositories that match.
	CredentialsFor []string `yaml:"credentials-for"`

	MaxRequests int `yaml:"max-requests"`
	// MaxBandwidth limits blob downloads, in bytes a second, such as "50MiB".
	MaxBandwidth string `yaml:"max-bandwidth"`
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

// all lists the configured upstreams, and then the built-in ones that they leave.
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
	switch {
	case !oci.ValidHost(strings.ReplaceAll(u.Name, "*", "x")):
		return errors.New("the name must be a host as it stands in image names, such as quay.io or *.example.com")
	case u.wildcard() && u.URL != "":
		return errors.New("a wildcard cannot have a URL")
	case (u.CertFile == "") != (u.KeyFile == ""):
		return errors.New("cert-file and key-file go together")
	case (u.Username == "") != (u.PasswordFile == ""):
		return errors.New("username and password-file go together")
	case u.Username != "" && len(u.CredentialProvider) > 0:
		return errors.New("give a username or a credential-provider, not both")
	case u.MaxRequests < 0:
		return errors.New("max-requests cannot be negative")
	case u.wildcard():
		return nil
	}
	_, err := u.address(u.Name)
	return err
}

func (u Upstream) maxRequests() int { return cmp.Or(u.MaxRequests, defaultMaxRequests) }

// address is where a registry's API is.
type address struct {
	api        *url.URL // ends in /v2/
	repoPrefix string   // empty, or ends in a slash
}

func (u Upstream) address(host string) (address, error) {
	if host == oci.DockerHub {
		host = "registry-1.docker.io"
	}
	api, err := url.Parse(cmp.Or(u.URL, "https://"+host))
	if err != nil || api.Scheme != "https" && api.Scheme != "http" || api.Hostname() == "" {
		return address{}, errors.New("the URL must look like https://HOST[:PORT][/PATH]")
	}
	if api.User != nil || api.RawQuery != "" || api.Fragment != "" {
		return address{}, errors.New("the URL cannot hold credentials or a query; use username and password-file")
	}
	before, after, _ := strings.Cut(strings.TrimSuffix(api.Path, "/")+"/", "/v2/")
	api.Host, api.Path = strings.ToLower(api.Host), path.Join("/", before, "v2")+"/"
	return address{api: api, repoPrefix: after}, nil
}

func (u Upstream) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ClientSessionCache: tls.NewLRUClientSessionCache(0)}
	if u.CAFile != "" {
		pem, err := os.ReadFile(u.CAFile)
		if err != nil {
			return nil, fmt.Errorf("ca-file: %w", err)
		}
		// The system's roots stay, since a private registry may redirect to a public CDN.
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			return nil, err
		}
		if !config.RootCAs.AppendCertsFromPEM(text.Decode(pem)) {
			return nil, fmt.Errorf("ca-file %s has no PEM certificate", u.CAFile)
		}
	}
	if u.CertFile != "" {
		// Read at each handshake, so that a renewed certificate needs no restart.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(u.CertFile, u.KeyFile)
			return &pair, err
		}
		if _, err := config.GetClientCertificate(nil); err != nil {
			return nil, fmt.Errorf("cert-file %s and key-file %s: %w", u.CertFile, u.KeyFile, err)
		}
	}
	return config, nil
}
