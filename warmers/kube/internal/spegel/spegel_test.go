package spegel

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/nodeconfig"
	"github.com/larder/larder/registry/oci"
)

func TestOnlyAnEmptyNotFoundIsAFilter(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Basic login" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.WriteHeader(http.StatusNotFound)
		if r.URL.Query().Get("ns") != "filtered.test" {
			_, _ = io.WriteString(w, `{"errors": []}`)
		}
	}))
	defer server.Close()
	s := nodeconfig.Spegel{Address: server.Listener.Addr().String(), Authorization: "Basic login"}
	for host, want := range map[string]bool{"filtered.test": true, "shared.test": false} {
		filtered, err := FiltersOut(t.Context(), s, oci.Repo{Host: host, Name: "app"})
		require.NoError(t, err)
		require.Equal(t, want, filtered, host)
	}

	s.Authorization = ""
	_, err := FiltersOut(t.Context(), s, oci.Repo{Host: "filtered.test", Name: "app"})
	require.ErrorContains(t, err, "401 Unauthorized")
}
