package upstream

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/cloud"
)

// EndpointConfig is one of an upstream's URLs. Its fields mean what those of [Upstream] do.
// The files for TLS that it leaves out are the upstream's.
type EndpointConfig struct {
	URL string `yaml:"url"`

	CAFile   string `yaml:"ca-file"`
	CertFile string `yaml:"cert-file"`
	KeyFile  string `yaml:"key-file"`

	Username           string   `yaml:"username"`
	PasswordFile       string   `yaml:"password-file"`
	CredentialProvider []string `yaml:"credential-provider"`
	Credentials        string   `yaml:"credentials"`
}

// common returns the endpoint settings that are given in the upstream's own fields.
func (u Upstream) common() EndpointConfig {
	return EndpointConfig{
		URL:                u.URL,
		CAFile:             u.CAFile,
		CertFile:           u.CertFile,
		KeyFile:            u.KeyFile,
		Username:           u.Username,
		PasswordFile:       u.PasswordFile,
		CredentialProvider: u.CredentialProvider,
		Credentials:        u.Credentials,
	}
}

// endpoints gives the complete settings of each URL. There is at least one.
func (u Upstream) endpoints() []EndpointConfig {
	if len(u.URLs) == 0 {
		return []EndpointConfig{u.common()}
	}
	all := slices.Clone(u.URLs)
	for i := range all {
		e := &all[i]
		e.CAFile = cmp.Or(e.CAFile, u.CAFile)
		if e.CertFile == "" && e.KeyFile == "" {
			e.CertFile, e.KeyFile = u.CertFile, u.KeyFile
		}
		if len(all) == 1 && !e.hasLogin() {
			e.Username = u.Username
			e.PasswordFile = u.PasswordFile
			e.CredentialProvider = u.CredentialProvider
			e.Credentials = u.Credentials
		}
	}
	return all
}

func (e EndpointConfig) hasLogin() bool {
	return e.Username != "" || e.PasswordFile != "" || len(e.CredentialProvider) > 0 || e.Credentials != ""
}

func (e EndpointConfig) validate() error {
	switch {
	case (e.CertFile == "") != (e.KeyFile == ""):
		return errors.New("cert-file and key-file go together")
	case (e.Username == "") != (e.PasswordFile == ""):
		return errors.New("username and password-file go together")
	case e.Username != "" && len(e.CredentialProvider) > 0:
		return errors.New("give a username or a credential-provider, not both")
	case e.Credentials == "":
		return nil
	case e.Username != "" || len(e.CredentialProvider) > 0:
		return cloudError(errors.New("a cloud login takes the place of a username and of a credential-provider"))
	}
	return cloudError(cloud.Name(e.Credentials).Validate())
}

// address is where a registry's API is.
type address struct {
	api        *url.URL // ends in /v2/
	repoPrefix string   // empty, or ends in a slash
}

// apiURL is what stands before a repository's name in a request.
func (a address) apiURL() string { return a.api.String() + a.repoPrefix }

// addresses parses the URLs of the upstream that stands for host.
func (u Upstream) addresses(host string) (all []address, err error) {
	if host == oci.DockerHub {
		host = "registry-1.docker.io"
	}
	for i, e := range u.endpoints() {
		at, err := parseAddress(cmp.Or(e.URL, "https://"+host))
		if err == nil && slices.ContainsFunc(all, func(other address) bool { return other.apiURL() == at.apiURL() }) {
			err = errors.New("the URL is given twice")
		}
		if err != nil && len(u.URLs) > 0 {
			return nil, fmt.Errorf("entry %d of urls: %w", i+1, err)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, at)
	}
	return all, nil
}

func parseAddress(raw string) (address, error) {
	api, err := url.Parse(raw)
	if err != nil || api.Scheme != "https" && api.Scheme != "http" || api.Hostname() == "" {
		return address{}, errors.New("the URL must look like https://HOST[:PORT][/PATH]")
	}
	if api.User != nil || api.RawQuery != "" || api.Fragment != "" {
		return address{}, errors.New("the URL cannot hold credentials or a query; use username and password-file")
	}

	before, after, _ := strings.Cut(strings.TrimSuffix(api.Path, "/")+"/", "/v2/")
	api.Host = strings.ToLower(api.Host)
	api.Path = path.Join("/", before, "v2") + "/"
	return address{api: api, repoPrefix: after}, nil
}

func (e EndpointConfig) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ClientSessionCache: tls.NewLRUClientSessionCache(0)}
	if e.CAFile != "" {
		pem, err := os.ReadFile(e.CAFile)
		if err != nil {
			return nil, fmt.Errorf("ca-file: %w", err)
		}
		// The system's roots stay, since a private registry may redirect to a public CDN.
		config.RootCAs, err = x509.SystemCertPool()
		if err != nil {
			return nil, err
		}
		if !config.RootCAs.AppendCertsFromPEM(text.Decode(pem)) {
			return nil, fmt.Errorf("ca-file %s has no PEM certificate", e.CAFile)
		}
	}
	if e.CertFile != "" {
		// Read at each handshake, so that a renewed certificate needs no restart.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(e.CertFile, e.KeyFile)
			return &pair, err
		}
		if _, err := config.GetClientCertificate(nil); err != nil {
			return nil, fmt.Errorf("cert-file %s and key-file %s: %w", e.CertFile, e.KeyFile, err)
		}
	}
	return config, nil
}
