package server

import (
	"crypto/tls"
	"encoding/base64"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers/api"
)

func TestTLSOnBothListenersFollowsItsFiles(t *testing.T) {
	t.Parallel()
	certFile, keyFile, caFile := rig.File(t, ""), rig.File(t, ""), rig.File(t, "")
	renew := func() (anyone, certified *tls.Config) {
		authority, err := registrytest.NewAuthority()
		require.NoError(t, err)
		cert, key, err := authority.Issue("127.0.0.1")
		require.NoError(t, err)
		for path, content := range map[string][]byte{certFile: cert, keyFile: key, caFile: authority.PEM()} {
			require.NoError(t, os.WriteFile(path, content, 0o600))
		}
		pair, err := tls.X509KeyPair(cert, key)
		require.NoError(t, err)
		anyone = &tls.Config{RootCAs: authority.Pool()}
		certified = &tls.Config{RootCAs: authority.Pool(), Certificates: []tls.Certificate{pair}}
		return anyone, certified
	}
	renew()
	var flags []string
	for _, prefix := range []string{"--", "--admin-"} {
		flags = append(flags, prefix+"tls-cert="+certFile, prefix+"tls-key="+keyFile, prefix+"tls-client-ca="+caFile)
	}
	s := newStack(t, registrytest.Options{}, flags...).run(t)
	client := func(address string, config *tls.Config) rig.Client {
		c := rig.NewClient(t, "https://"+address)
		c.HTTP.Transport.(*http.Transport).TLSClientConfig = config
		return c
	}
	image := s.up.AddImage("app", "v1", mib)
	anyone, certified := renew()
	client(s.PullAddress(), certified).Pull("app", "v1", image)
	require.Equal(t, http.StatusForbidden, client(s.PullAddress(), anyone).Get(rig.ManifestPath("app", "v1")).Status)
	require.Equal(t, http.StatusOK, client(s.AdminAddress(), certified).Get(api.Prefix+"status").Status)
	require.Equal(t, http.StatusForbidden, client(s.AdminAddress(), anyone).Get(api.Prefix+"status").Status)
	require.Equal(t, http.StatusOK, client(s.AdminAddress(), anyone).Get("/healthz").Status)

	require.NoError(t, os.WriteFile(keyFile, []byte("half written"), 0o600))
	client(s.PullAddress(), certified).Pull("app", "v1", image)
	require.Contains(t, s.logs.String(), "its last good content stays in use")
}

func TestLoginToTheMirrorItself(t *testing.T) {
	t.Parallel()
	line := func(user, password string) string {
		hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
		require.NoError(t, err)
		return "\ufeff# users\r\n\r\n" + user + ":" + string(hash) + "\r\n"
	}
	users := rig.File(t, line("ann", "pw"))
	s := newStack(t, registrytest.Options{}, "--htpasswd="+users).run(t)
	as := func(login string) rig.Client {
		return s.puller.With("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(login)))
	}
	as("ann:pw").Pull("app", "v1", s.up.AddImage("app", "v1", 100))
	for _, client := range []rig.Client{s.puller, as("ann:guess"), as("bob:pw")} {
		require.Equal(t, http.StatusUnauthorized, client.Get(rig.ManifestPath("app", "v1")).Status)
	}
	require.Empty(t, s.up.Requests(match{})[0].Header.Get("Authorization"))
	require.NoError(t, os.WriteFile(users, []byte(line("ann", "changed")+"\n"), 0o600))
	require.Equal(t, http.StatusUnauthorized, as("ann:pw").Get("/v2/").Status)
	require.Equal(t, http.StatusOK, as("ann:changed").Get("/v2/").Status)
}
