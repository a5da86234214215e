package upstream_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/cloudtest"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
)

// cloudRig is a set of upstreams in a pod that has a cloud identity.
type cloudRig struct {
	*cloudtest.Cloud
	t    *testing.T
	set  *upstream.Set
	logs *rig.Buffer
}

func inCloud(t *testing.T, identity cloudtest.Identity, tokenLife time.Duration, optIn bool) cloudRig {
	c := cloudRig{Cloud: cloudtest.Start(t, identity, tokenLife), t: t, logs: new(rig.Buffer)}
	for _, pair := range c.Env {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	c.Registry.AddImage(cloudtest.Repo, "v1", 100)
	entry := upstream.Upstream{Name: c.Wildcard, CAFile: c.CAFile}
	if optIn {
		entry.Credentials = c.Service
	}

	var err error
	log := slog.New(slog.NewTextHandler(c.logs, nil))
	c.set, err = upstream.NewSet(upstream.Config{NoBuiltIn: true, Upstreams: []upstream.Upstream{entry}, Log: log})
	require.NoError(t, err)
	t.Cleanup(c.set.Close)
	return c
}

func (c cloudRig) fetchFrom(host string) error {
	ref := oci.Reference{Repo: oci.Repo{Host: host, Name: cloudtest.Repo}, Tag: "v1"}
	_, err := upstream.Direct{Set: c.set}.Manifest(c.t.Context(), ref)
	return err
}

func (c cloudRig) login() *upstream.CloudLogin { return c.set.Statuses()[0].Login }

func TestEachWorkloadIdentityLogsInOnce(t *testing.T) {
	for _, identity := range cloudtest.Identities {
		t.Run(string(identity), func(t *testing.T) {
			c := inCloud(t, identity, time.Hour, true)
			require.NoError(t, c.fetchFrom(c.Host), "%s", c.logs)
			require.NoError(t, c.fetchFrom(c.Host))
			require.EqualValues(t, 1, c.Issued.Load())
			require.Equal(t, c.Service, c.login().Cloud)
			require.WithinDuration(t, time.Now().Add(time.Hour), c.login().ValidUntil, time.Minute)
		})
	}
}

func TestCloudIdentityIsNotUsedUnasked(t *testing.T) {
	for _, identity := range cloudtest.Identities {
		t.Run(string(identity), func(t *testing.T) {
			c := inCloud(t, identity, time.Hour, false)
			require.Equal(t, oci.Denied, oci.KindOf(c.fetchFrom(c.Host)))
			require.Zero(t, c.Issued.Load())
			require.Nil(t, c.login())
		})
	}
}

func TestFailedCloudLoginSaysWhyAndTellsNoSecret(t *testing.T) {
	for _, identity := range cloudtest.Identities {
		t.Run(string(identity), func(t *testing.T) {
			c := inCloud(t, identity, time.Hour, true)
			c.IdentityDown.Store(true)
			err := c.fetchFrom(c.Host)
			require.Equal(t, oci.LoginRejected, oci.KindOf(err))
			require.ErrorContains(t, err, "logging in to "+c.Service)
			require.Regexp(t, "403|the identity service is down", c.login().Problem)
			for _, secret := range c.Secrets() {
				require.NotContains(t, err.Error()+c.logs.String(), secret)
			}
		})
	}
}

func TestCloudTokenGoesOnlyToTheCloudsRegistries(t *testing.T) {
	c := inCloud(t, cloudtest.IRSA, time.Hour, true)
	require.NoError(t, c.fetchFrom(c.Host))
	require.Equal(t, oci.Denied, oci.KindOf(c.fetchFrom(cloudtest.Stranger)), "the wildcard matches it")

	c.SendLoginsTo("https://" + cloudtest.Stranger + "/token")
	require.ErrorContains(t, c.fetchFrom(c.Host), "names a token service elsewhere")
	require.Zero(t, c.Leaked.Load())
}

func TestCloudLoginForAnotherRegistryIsRefused(t *testing.T) {
	const ecr = "123456789012.dkr.ecr.eu-west-1.amazonaws.com"
	for _, u := range []upstream.Upstream{
		{Name: "quay.io", Credentials: "ecr"},
		{Name: "*.example.com", Credentials: "gar"},
		{Name: "example.azurecr.io.example.com", Credentials: "acr"},
		{Name: "notgcr.io", Credentials: "gar"},
		{Name: "public.ecr.aws", Credentials: "ecr"},
		{Name: ecr + ":8443", Credentials: "ecr"},
		{Name: ecr, URL: "http://" + ecr, Credentials: "ecr"},
		{Name: ecr, URL: "https://proxy.example.com", Credentials: "ecr"},
		{Name: ecr, Credentials: "acr"},
	} {
		require.ErrorContains(t, u.Validate(), "goes only to", "%+v", u)
	}
	require.ErrorContains(t, upstream.Upstream{Name: ecr, Credentials: "aws"}.Validate(), "ecr, gar or acr")

	pullThrough := []upstream.EndpointConfig{
		{URL: "https://" + ecr + "/v2/hub", Credentials: "ecr"},
		{URL: "https://b.test"},
	}
	for _, u := range []upstream.Upstream{
		{Name: "*.dkr.ecr.*.amazonaws.com", Credentials: "ecr"},
		{Name: "123456789012.dkr.ecr-fips.us-gov-west-1.amazonaws.com", Credentials: "ecr"},
		{Name: "123456789012.dkr-ecr.eu-west-1.on.aws", Credentials: "ecr"},
		{Name: "gcr.io", Credentials: "gar"},
		{Name: "*-docker.pkg.dev", Credentials: "gar"},
		{Name: "docker.io", URLs: pullThrough},
	} {
		require.NoError(t, u.Validate())
	}
}
