package registry_test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	ggcr "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/upstream"
)

var scenarios = flag.Uint64("scenarios", 200, "how many seeds the differential test tries")

// plainOnly spares the client its attempt at TLS.
type plainOnly struct{ http.RoundTripper }

func (p plainOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != "http" {
		return nil, errors.New("no TLS here")
	}
	return p.RoundTripper.RoundTrip(r)
}

// pullWithLibrary reads and verifies a scenario's whole image with go-containerregistry.
func pullWithLibrary(t *testing.T, r *rig.Rig, registryURL string, login authn.Authenticator) error {
	ref, err := name.ParseReference(strings.TrimPrefix(registryURL, "http://") + "/" + rig.ScenarioRepo + ":v1")
	require.NoError(t, err)
	image, err := remote.Image(ref, remote.WithContext(t.Context()), remote.WithAuth(login),
		remote.WithTransport(plainOnly{r.HTTP.Transport}),
		remote.WithPlatform(ggcr.Platform{OS: "linux", Architecture: runtime.GOARCH}))
	if err != nil {
		return err
	}
	if _, err := image.ConfigFile(); err != nil {
		return err
	}
	layers, err := image.Layers()
	if err != nil {
		return err
	}
	require.NotEmpty(t, layers)
	for _, layer := range layers {
		content, err := layer.Compressed()
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, content)
		if err := errors.Join(err, content.Close()); err != nil {
			return err
		}
	}
	return nil
}

func TestWhatPullsDirectlyPullsThroughTheMirror(t *testing.T) {
	// Not parallel: it would take the processor from tests that run on a real clock.
	var tried, compared atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d of %d scenarios pulled directly", compared.Load(), tried.Load())
		require.Greater(t, 2*compared.Load(), tried.Load(), "too few scenarios pull directly for this test to mean much")
	})
	for seed := range *scenarios {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := rig.RandomScenario(seed)
			options, login := rig.Options{Upstream: s.Options}, authn.Anonymous
			if s.Private {
				login = &authn.Basic{Username: rig.ScenarioUser, Password: rig.ScenarioPassword}
				password := rig.File(t, rig.ScenarioPassword)
				options.Configure = func(c *upstream.Config) {
					c.Upstreams[0].Username = rig.ScenarioUser
					c.Upstreams[0].PasswordFile = password
				}
			}
			rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
				// Faults and quotas get used up, so the direct pull has an upstream of its own.
				twin := r.MoreUpstream(s.Options)
				s.Apply(twin)
				s.Apply(r.Up)
				tried.Add(1)
				if pullWithLibrary(t, r, twin.URL, login) == nil {
					compared.Add(1)
					require.NoError(t, pullWithLibrary(t, r, r.URL, authn.Anonymous), "%+v", s)
				}
			})
		})
	}
}
