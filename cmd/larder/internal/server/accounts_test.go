package server

import (
	"crypto/tls"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/cmd/larder/internal/clustertest"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers/api"
)

func withAccounts(t *testing.T, args ...string) *stack {
	kubeconfig := clustertest.Start(t).Kubeconfig(clustertest.Server, "larder")
	return warming(t, append(args,
		"--kubernetes=namespace", "--kubeconfig="+kubeconfig, "--admin-token-file="+rig.File(t, "sesame"),
		"--reader-account=reader", "--admin-account=admin",
	)...)
}

func TestOnlyTheTwoAccountsUseTheAPIAndTheReaderOnlyReads(t *testing.T) {
	s := withAccounts(t)
	s.up.AddImage("app", "v1", 100)
	reader := clustertest.Token("larder", "reader")
	admin := clustertest.Token("larder", "admin")
	for _, c := range []struct {
		token, method, path string
		status              int
	}{
		{admin, "PUT", "warmlists/export", 201},
		{reader, "GET", "warmlists/export?wait=60s", 200},
		{reader, "HEAD", "status", 200},
		{admin, "GET", "warmlists/export/export", 200},
		{admin, "GET", "cache/export?reference=up.test/app:v1", 200},
		{reader, "GET", "warmlists/export/export", 403},
		{reader, "HEAD", "warmlists/export/%65xport", 403},
		{reader, "GET", "cache/export?reference=up.test/app:v1", 403},
		{reader, "PUT", "warmlists/export", 403},
		{reader, "DELETE", "warmlists/export", 403},
		{reader, "POST", "check", 403},
		{clustertest.Token("elsewhere", "admin"), "GET", "status", 403},
		{clustertest.Token("larder", "default"), "GET", "status", 403},
		{"expired", "GET", "status", 401},
		{"sesame", "GET", "status", 401},
		{"", "GET", "status", 401},
	} {
		reply := s.asker.Open(c.method, api.Prefix+c.path, "up.test/app:v1", api.KubernetesTokenHeader, c.token).Finish()
		require.Equal(t, c.status, reply.Status, "%+v: %.300s", c, reply.Body)
	}
	call[struct{}](t, s, "DELETE warmlists/export", "", http.StatusNoContent, "Authorization", "Bearer sesame")
	require.NotContains(t, s.logs.String(), admin)
}

func TestOverviewTellsACallerItsRoleAndWhereTheServerIs(t *testing.T) {
	s := withAccounts(t)
	type overview struct{ Role, PullURL, Namespace string }
	for role, login := range map[string][]string{
		"reader": {api.KubernetesTokenHeader, clustertest.Token("larder", "reader")},
		"admin":  {"Authorization", "Bearer sesame"},
	} {
		want := overview{Role: role, PullURL: "http://" + s.PullAddress(), Namespace: "larder"}
		require.Equal(t, want, call[overview](t, s, "GET overview", "", http.StatusOK, login...))
	}
}

func TestWebhookListenerServesTheAPIOnlyToTheAccounts(t *testing.T) {
	authority, err := registrytest.NewAuthority()
	require.NoError(t, err)
	cert, key, err := authority.Issue("127.0.0.1")
	require.NoError(t, err)
	s := withAccounts(t,
		"--webhook-listen=127.0.0.1:0",
		"--webhook-tls-cert="+rig.File(t, string(cert)),
		"--webhook-tls-key="+rig.File(t, string(key)),
		"--webhook-tls-client-ca="+rig.File(t, string(authority.PEM())),
	)
	hook := rig.NewClient(t, "https://"+s.others[0].Addr().String())
	hook.HTTP.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: authority.Pool()}

	const status = api.Prefix + "status"
	reader := hook.With(api.KubernetesTokenHeader, clustertest.Token("larder", "reader"))
	require.Equal(t, http.StatusOK, reader.Get(status).Status)
	require.Equal(t, http.StatusUnauthorized, hook.Get(status).Status)
	require.Equal(t, http.StatusUnauthorized, hook.Get(status, "Authorization", "Bearer sesame").Status)
	// The webhook itself still asks for its client certificate.
	require.Equal(t, http.StatusForbidden, reader.Open(http.MethodPost, "/warn", "{}").Finish().Status)
}
