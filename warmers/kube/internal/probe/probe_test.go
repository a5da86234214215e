package probe

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
)

func TestServerWithAnUnknownCertificateIsAskedAsContainerdAsks(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Asked", r.Method+" "+r.RequestURI+" "+r.Header.Get("Authorization"))
		w.WriteHeader(http.StatusNotFound)
		_, _ = io.WriteString(w, "gone")
	}))
	defer server.Close()

	address := ManifestURL(server.URL+"/", oci.Repo{Host: "a.test:5000", Name: "team/app"}, "v1")
	answer, err := Send(t.Context(), http.MethodGet, address, http.Header{"Authorization": {"login"}})
	require.NoError(t, err)
	require.Equal(t, "GET /v2/team/app/manifests/v1?ns=a.test%3A5000 login", answer.Header.Get("Asked"))
	require.Equal(t, http.StatusNotFound, answer.StatusCode)
	require.EqualValues(t, len("gone"), answer.ContentLength)
}
