package cluster

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/cmd/larder/internal/clustertest"
	"github.com/larder/larder/warmers/api"
)

// connect returns a reader's client of an install that handler stands in for.
func connect(t *testing.T, handler http.HandlerFunc) (*clustertest.Cluster, api.Client) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	fake := clustertest.Start(t)
	fake.Add(clustertest.Install{Namespace: "larder", Name: "mirror", Endpoint: server.Listener.Addr().String()})

	cluster, err := Open(Options{Kubeconfig: fake.Kubeconfig(clustertest.Admin, "default")}, "test")
	require.NoError(t, err)
	install, err := cluster.Find(t.Context(), Reader)
	require.NoError(t, err)
	return fake, install.Client(Reader)
}

func TestTokenIsReusedUntilItIsDueForRenewal(t *testing.T) {
	sent := make(chan string, 1)
	fake, client := connect(t, func(w http.ResponseWriter, r *http.Request) {
		sent <- r.Header.Get(api.KubernetesTokenHeader)
		_, _ = w.Write([]byte("{}"))
	})
	call := func() {
		_, err := client.Status(t.Context())
		require.NoError(t, err)
		require.Equal(t, clustertest.Token("larder", "mirror-reader"), <-sent)
	}
	call()
	call()
	require.Len(t, fake.Issued(), 1)

	client.Transport.(proxyTransport).tokens.renewAt = time.Time{}
	call()
	require.Len(t, fake.Issued(), 2)
}

func TestRedirectIsNotFollowedWithTheUsersCredentials(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("the redirect was followed")
	}))
	defer elsewhere.Close()
	_, client := connect(t, http.RedirectHandler(elsewhere.URL, http.StatusFound).ServeHTTP)
	_, err := client.Status(t.Context())
	require.ErrorContains(t, err, "redirect")
}

func TestServiceThatTheProxyDoesNotFindIsUnreachable(t *testing.T) {
	_, client := connect(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusNotFound)
		_, _ = w.Write([]byte(`{"kind": "Status", "message": "services \"mirror-admin\" not found"}`))
	})
	_, err := client.Status(t.Context())
	var unreachable *UnreachableError
	require.ErrorAs(t, err, &unreachable)
	require.ErrorContains(t, err, `services "mirror-admin" not found`)
}
