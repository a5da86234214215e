//go:build e2e

package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/distribution/distribution/v3/configuration"
	_ "github.com/distribution/distribution/v3/registry/auth/token"
	"github.com/distribution/distribution/v3/registry/handlers"
	_ "github.com/distribution/distribution/v3/registry/storage/driver/filesystem"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

// The one account of every origin. Anyone may pull, except from private/.
const user, password = "robot", "correct-horse"

var authority *registrytest.Authority

// trustNewAuthority makes this process and its children trust the origins' certificates.
func trustNewAuthority() (err error) {
	authority, err = registrytest.NewAuthority()
	if err != nil {
		return err
	}
	path := filepath.Join(os.Getenv("HOME"), "ca.pem")
	return errors.Join(os.WriteFile(path, authority.PEM(), 0o644), os.Setenv("SSL_CERT_FILE", path))
}

// origin is a real distribution registry with TLS and token login.
type origin struct {
	host   string
	server *httptest.Server
}

func startOrigin(t testing.TB, hostName string, notify ...configuration.Endpoint) *origin {
	certPEM, keyPEM, err := authority.Issue(hostName)
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	require.NoError(t, err)
	mux := http.NewServeMux()
	o := &origin{server: httptest.NewUnstartedServer(mux)}
	_, port, _ := net.SplitHostPort(o.server.Listener.Addr().String())
	o.host = hostName + ":" + port

	config := &configuration.Configuration{
		Storage: configuration.Storage{"filesystem": {"rootdirectory": t.TempDir()}, "delete": {"enabled": true}},
		Auth: configuration.Auth{"token": {
			"realm":          "https://" + o.host + "/token",
			"service":        o.host,
			"issuer":         o.host,
			"rootcertbundle": os.Getenv("SSL_CERT_FILE"),
		}},
	}
	config.Notifications.Endpoints = notify
	logrus.SetLevel(logrus.FatalLevel)
	mux.Handle("/v2/", handlers.NewApp(t.Context(), config))
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: pair.PrivateKey},
		new(jose.SignerOptions).WithHeader("x5c", []string{base64.StdEncoding.EncodeToString(pair.Certificate[0])}))
	require.NoError(t, err)
	mux.HandleFunc("GET /token", func(w http.ResponseWriter, r *http.Request) { o.serveToken(w, r, signer) })

	o.server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	o.server.StartTLS()
	t.Cleanup(o.stop)
	return o
}

func (o *origin) stop() { o.server.Close() }

func (o *origin) serveToken(w http.ResponseWriter, r *http.Request, signer jose.Signer) {
	gotUser, gotPassword, loggedIn := r.BasicAuth()
	if loggedIn && (gotUser != user || gotPassword != password) {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	type access struct {
		Type    string   `json:"type"`
		Name    string   `json:"name"`
		Actions []string `json:"actions"`
	}
	var granted []access
	for scope := range strings.FieldsSeq(strings.Join(r.URL.Query()["scope"], " ")) {
		if parts := strings.Split(scope, ":"); len(parts) == 3 && loggedIn {
			granted = append(granted, access{parts[0], parts[1], []string{"pull", "push", "delete"}})
		} else if len(parts) == 3 && !strings.HasPrefix(parts[1], "private/") {
			granted = append(granted, access{parts[0], parts[1], []string{"pull"}})
		}
	}
	token, err := jwt.Signed(signer).
		Claims(jwt.Claims{
			Issuer:   o.host,
			Audience: jwt.Audience{o.host},
			Expiry:   jwt.NewNumericDate(time.Now().Add(time.Hour)),
		}).
		Claims(struct {
			Access []access `json:"access"`
		}{granted}).Serialize()
	if err != nil {
		w.WriteHeader(http.StatusInternalServerError)
	}
	_ = json.NewEncoder(w).Encode(map[string]string{"token": token})
}

var asOwner = remote.WithAuth(&authn.Basic{Username: user, Password: password})

// image is a multi-platform image that prints its own name and architecture.
type image struct {
	name  string // HOST/REPO:TAG
	repo  string // HOST/REPO
	index v1.ImageIndex
}

func (i image) digest(t testing.TB) string {
	d, err := i.index.Digest()
	require.NoError(t, err)
	return d.String()
}

func (o *origin) push(t testing.TB, repo, tag string) image {
	out := image{
		repo:  o.host + "/" + repo,
		name:  o.host + "/" + repo + ":" + tag,
		index: mutate.IndexMediaType(empty.Index, oci.MediaTypeDockerList),
	}
	for _, architecture := range []string{"amd64", "arm64"} {
		greeting, err := crane.Layer(map[string][]byte{"greeting": []byte(out.name + " on " + architecture)})
		require.NoError(t, err)
		img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
			OS:           "linux",
			Architecture: architecture,
			RootFS:       v1.RootFS{Type: "layers"},
			Config:       v1.Config{Cmd: []string{"/busybox", "cat", "/greeting"}},
		})
		require.NoError(t, err)
		img, err = mutate.AppendLayers(img, busyboxLayer(t), greeting)
		require.NoError(t, err)
		platform := &v1.Platform{OS: "linux", Architecture: architecture}
		entry := mutate.IndexAddendum{Add: img, Descriptor: v1.Descriptor{Platform: platform}}
		out.index = mutate.AppendManifests(out.index, entry)
	}
	ref, err := name.ParseReference(out.name)
	require.NoError(t, err)
	require.NoError(t, remote.WriteIndex(ref, out.index, asOwner))
	return out
}

func busyboxLayer(t testing.TB) v1.Layer {
	busybox, err := exec.LookPath("busybox")
	require.NoError(t, err)
	archive := rig.File(t, "")
	run(t, "tar", "-chf", archive, "-C", filepath.Dir(busybox), "busybox")
	layer, err := tarball.LayerFromFile(archive)
	require.NoError(t, err)
	return layer
}
