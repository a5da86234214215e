// Package upstream talks to origin registries: the allow list, login, deadlines,
// back-off and resuming. Its errors are of type [oci.Error], and hold no secret.
package upstream

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/ryanuber/go-glob"
	"golang.org/x/net/http/httpproxy"

	"github.com/larder/larder/internal/setting"
	"github.com/larder/larder/registry/internal/flight"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/credentials"
)

// maxMatched bounds the origins that clients can create through wildcards.
const maxMatched = 256

// Set holds the upstreams that may be contacted.
type Set struct {
	config  Config
	proxy   func(*url.URL) (*url.URL, error)
	owner   *flight.Owner
	metrics *metrics
	limits  Limits // nil for a mirror that runs alone

	named     map[string]*Origin
	wildcards []template
	rules     []rules
	mu        sync.Mutex
	matched   *lru.Cache[string, *Origin]
}

// NewSet checks the configuration and reads its files. It contacts nobody.
func NewSet(config Config) (*Set, error) {
	config.StallTimeout = cmp.Or(config.StallTimeout, DefaultStallTimeout)
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	s := &Set{
		config: config,
		proxy:  httpproxy.FromEnvironment().ProxyFunc(),
		owner:  flight.NewOwner(),
		named:  map[string]*Origin{},
	}
	var err error
	s.matched, err = lru.NewWithEvict(maxMatched, func(_ string, o *Origin) { o.closeIdle() })
	if err != nil {
		return nil, err
	}
	if config.DockerConfig != "" {
		if _, err := credentials.ReadDockerConfig(config.DockerConfig); err != nil {
			return nil, err
		}
	}

	for i, u := range config.all() {
		if err := s.add(u, i < len(config.Upstreams)); err != nil {
			return nil, err
		}
	}
	if config.AllowAny {
		anyHost, _ := newTemplate(Upstream{Name: "*"}, false) // It has no files to read.
		s.wildcards = append(s.wildcards, anyHost)
		for i := range s.wildcards {
			s.wildcards[i].trusted = true
		}
	}
	s.metrics, err = newMetrics(config.Meter, s)
	if err != nil {
		return nil, err
	}
	if s.probes() {
		s.owner.Go(context.Background(), s.probeUntilClosed)
	}
	return s, nil
}

func (s *Set) add(u Upstream, configured bool) error {
	if err := u.Validate(); err != nil {
		return err
	}
	t, err := newTemplate(u, configured)
	if err != nil {
		return fmt.Errorf("upstream %q: %w", u.Name, err)
	}
	s.addRules(u)
	if u.wildcard() {
		s.wildcards = append(s.wildcards, t)
		return nil
	}
	s.named[u.Name], err = s.newOrigin(u.Name, t)
	return err
}

// Origin returns the upstream of a canonical host, or an error of kind [oci.NotMirrored].
func (s *Set) Origin(host string) (*Origin, error) {
	if o := s.named[host]; o != nil {
		return o, nil
	}
	i := slices.IndexFunc(s.wildcards, func(t template) bool { return glob.Glob(t.Name, host) })
	if i < 0 || !oci.ValidHost(host) {
		return nil, oci.Errorf(oci.NotMirrored, "%.300q is not an upstream of this mirror; allow it with %s",
			host, setting.Name("--upstream"))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if o, ok := s.matched.Get(host); ok {
		return o, nil
	}
	o, err := s.newOrigin(host, s.wildcards[i])
	if err != nil {
		return nil, oci.Errorf(oci.NotMirrored, "%q cannot be an upstream: %w", host, err)
	}
	s.matched.Add(host, o)
	return o, nil
}

// Named reports whether host is on the allow list by name, not by wildcard.
func (s *Set) Named(host string) bool { return s.named[host] != nil }

func (s *Set) origins() []*Origin {
	all := s.matched.Values()
	for _, o := range s.named {
		all = append(all, o)
	}
	slices.SortFunc(all, func(a, b *Origin) int { return strings.Compare(a.name, b.name) })
	return all
}

// Close ends background work and idle connections.
func (s *Set) Close() {
	s.owner.Close()
	for _, o := range s.origins() {
		o.closeIdle()
	}
}
