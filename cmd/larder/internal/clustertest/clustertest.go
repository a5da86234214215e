// Package clustertest is a fake Kubernetes API server with what the commands and the server's
// accounts need: Services, their proxy, TokenRequests and SelfSubjectReviews.
package clustertest

import (
	"crypto/tls"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

// The users of a cluster. A kubeconfig has a context named after each.
const (
	// Admin may do anything.
	Admin = "admin"
	// Reader has the read-only Role of every install, and may not list Services in all namespaces.
	Reader = "reader"
	// Nobody has no rights.
	Nobody = "nobody"
	// Stranger has credentials that the cluster does not accept.
	Stranger = "stranger"
	// Server has a client certificate as well as a token.
	Server = "server"
)

// Cluster is a running API server.
type Cluster struct {
	t         testing.TB
	server    *httptest.Server
	authority *registrytest.Authority

	mu       sync.Mutex
	installs []Install
	issued   []string
}

// Start runs a cluster until the test ends.
func Start(t testing.TB) *Cluster {
	authority, err := registrytest.NewAuthority()
	require.NoError(t, err)
	cert, key, err := authority.Issue("127.0.0.1")
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(cert, key)
	require.NoError(t, err)

	c := &Cluster{t: t, authority: authority}
	c.server = rig.ReservedServer(t, c.routes())
	c.server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequestClientCert}
	c.server.StartTLS()
	t.Cleanup(c.Stop)
	return c
}

// Stop makes the cluster unreachable.
func (c *Cluster) Stop() { c.server.Close() }

// Kubeconfig writes a file whose current context is that of a user, and returns its path.
func (c *Cluster) Kubeconfig(current, namespace string) string {
	config := clientcmdapi.NewConfig()
	config.CurrentContext = current
	config.Clusters["test"] = &clientcmdapi.Cluster{Server: c.server.URL, CertificateAuthorityData: c.authority.PEM()}
	for _, user := range []string{Admin, Reader, Nobody, Stranger, Server} {
		config.AuthInfos[user] = &clientcmdapi.AuthInfo{Token: tokenPrefix + user}
		config.Contexts[user] = &clientcmdapi.Context{Cluster: "test", AuthInfo: user, Namespace: namespace}
	}
	config.AuthInfos[Stranger].Token = "expired"
	cert, key, err := c.authority.Issue(Server)
	require.NoError(c.t, err)
	config.AuthInfos[Server].ClientCertificateData = cert
	config.AuthInfos[Server].ClientKeyData = key

	path := filepath.Join(c.t.TempDir(), "kubeconfig")
	require.NoError(c.t, clientcmd.WriteToFile(*config, path))
	return path
}

const tokenPrefix = "token-of-"

// Token returns a valid token of a ServiceAccount.
func Token(namespace, account string) string {
	return tokenPrefix + "system:serviceaccount:" + namespace + ":" + account
}

// userOf prefers a certificate to a token, as Kubernetes does.
func userOf(r *http.Request) (user string, valid bool) {
	if len(r.TLS.PeerCertificates) > 0 {
		return Server, true
	}
	return strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "+tokenPrefix)
}

func reply[T any](w http.ResponseWriter, code int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value) // It fails only if the client has gone.
}

func refuse(w http.ResponseWriter, code int, message string) {
	reply(w, code, metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure,
		Code:     int32(code),
		Message:  message,
	})
}
