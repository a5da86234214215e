package upstream

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/ryanuber/go-glob"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/reload"
	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/registry/internal/flight"
	"github.com/larder/larder/registry/oci"
)

const (
	credentialLife = 5 * time.Minute // a helper's answer can change while its file does not
	helperTimeout  = 20 * time.Second
	dockerHubKey   = "https://index.docker.io/v1/"
)

// Credential is a login to a registry. Its zero value is anonymous.
type Credential struct {
	Username, Password, IdentityToken string

	registryToken string
}

// Fingerprint tells credentials apart within this process, and reveals nothing of them.
type Fingerprint [sha256.Size]byte

var fingerprintKey = []byte(rand.Text())

// Fingerprint is zero for the anonymous credential.
func (c Credential) Fingerprint() Fingerprint {
	if c == anonymous {
		return Fingerprint{}
	}
	mac := hmac.New(sha256.New, fingerprintKey)
	_, _ = fmt.Fprintf(mac, "%q %q %q", c.Username, c.Password, c.IdentityToken)
	return Fingerprint(mac.Sum(nil))
}

var anonymous Credential

// credentials supplies the mirror's own login for one origin.
type credentials struct {
	origin   *Origin
	settings Upstream
	path     string // the password file, or else the Docker config, or empty
	// These are keyed by "", or by repository once a provider has said that its answers are.
	loads   flight.Group[string, loaded]
	last    *lru.Cache[string, loaded]
	perRepo atomic.Bool
}

type loaded struct {
	credential Credential
	err        error
	file       fs.FileInfo // nil if it was missing
	expires    time.Time
	repo       string // that it was asked for
	perRepo    bool
}

func newCredentials(o *Origin, settings Upstream) *credentials {
	c := &credentials{origin: o, settings: settings, path: settings.PasswordFile}
	c.last, _ = lru.New[string, loaded](256) // The only error is for a size that is not positive.
	if c.path == "" && len(settings.CredentialProvider) == 0 {
		c.path = o.set.config.DockerConfig
	}
	return c
}

// forRepo returns the credential for a repository, named as the upstream names it.
func (c *credentials) forRepo(ctx context.Context, repo string, again bool) (Credential, error) {
	repo = strings.TrimPrefix(repo, c.origin.endpoint.repoPrefix)
	patterns := c.settings.CredentialsFor
	if c.path == "" && len(c.settings.CredentialProvider) == 0 || len(patterns) > 0 && !slices.ContainsFunc(patterns, func(p string) bool { return glob.Glob(p, repo) }) {
		return anonymous, nil
	}
	file, _ := os.Stat(c.path) // Loading reports a missing file.
	last, _ := c.last.Get(c.keyOf(repo))
	for stale := again || time.Now().After(last.expires) || !reload.Unchanged(last.file, file); stale; stale = last.perRepo && last.repo != repo {
		var err error
		last, err = c.loads.Join(ctx, c.origin.set.owner, c.keyOf(repo), func(ctx context.Context) (loaded, error) {
			return c.load(ctx, file, repo), nil
		}).Wait(ctx)
		if err != nil {
			return anonymous, err
		}
	}
	return last.credential, last.err
}

func (c *credentials) keyOf(repo string) string {
	if c.perRepo.Load() {
		return repo
	}
	return ""
}

func (c *credentials) load(ctx context.Context, file fs.FileInfo, repo string) loaded {
	ctx, cancel := context.WithTimeout(ctx, helperTimeout)
	defer cancel()
	// Docker's library runs helpers with no way to stop them.
	done := make(chan loaded, 1)
	background.Go(func() {
		var result loaded
		if err := background.Catch(func() error { result = c.ask(ctx, repo); return nil }); err != nil {
			result.err = err
		}
		done <- result
	})
	var result loaded
	select {
	case result = <-done:
	case <-ctx.Done():
		result.err = fmt.Errorf("the credential helper did not answer: %w", ctx.Err())
	}
	result.file, result.repo = file, repo
	if result.err != nil {
		result.err = oci.Errorf(oci.LoginRejected, "cannot load the credentials for %s: %w", c.origin.host, result.err)
		result.expires = time.Now().Add(rejectedFor)
		c.origin.set.metrics.countRejectedLogin(ctx, c.origin)
		c.origin.log.Error("no usable credentials; trying anonymously", "cause", result.err)
	}
	if result.perRepo {
		c.perRepo.Store(true)
	}
	c.last.Add(c.keyOf(repo), result)
	return result
}

func (c *credentials) ask(ctx context.Context, repo string) loaded {
	if command := c.settings.CredentialProvider; len(command) > 0 {
		return askProvider(ctx, command, c.origin.host+"/"+repo)
	}
	found, err := c.read()
	return loaded{credential: found, err: err, expires: time.Now().Add(credentialLife)}
}

func (c *credentials) read() (Credential, error) {
	if c.settings.PasswordFile != "" {
		password, err := readPassword(c.path)
		return Credential{Username: c.settings.Username, Password: password}, err
	}
	file, err := readDockerConfig(c.path)
	if err != nil {
		return anonymous, err
	}
	keys := []string{c.origin.endpoint.api.Host, c.origin.host}
	if c.origin.host == oci.DockerHub {
		// Docker finds Hub's login under one key only, and people write others.
		if _, ok := file.AuthConfigs[dockerHubKey]; !ok {
			file.AuthConfigs[dockerHubKey] = cmp.Or(file.AuthConfigs[oci.DockerHub], file.AuthConfigs["index.docker.io"])
		}
	}
	for _, key := range slices.Compact(keys) {
		auth, err := file.GetAuthConfig(key)
		found := Credential{auth.Username, auth.Password, auth.IdentityToken, auth.RegistryToken}
		if err != nil || found != anonymous {
			return found, err
		}
	}
	return anonymous, nil
}

func readPassword(path string) (string, error) {
	password, err := text.ReadSecret(path)
	if err != nil {
		return "", fmt.Errorf("password-file: %w", err)
	}
	return password, nil
}

func readDockerConfig(path string) (*configfile.ConfigFile, error) {
	content, err := text.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the Docker config: %w", err)
	}
	file, err := config.LoadFromReader(bytes.NewReader(content))
	if err != nil {
		return nil, fmt.Errorf("reading the Docker config %s: %w", path, err)
	}
	return file, nil
}
