package server

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/imagelist"
)

// storedList is a warm list as the data folder has it.
type storedList struct {
	warmers.Key
	warmers.Spec
	Revision int64 `json:"revision"`
}

// folderWithLists stores the lists in one transaction, where the API would sync the disk for each.
func folderWithLists(t *testing.T, lists []storedList) string {
	dir := t.TempDir()
	store, err := storage.Open(dir, mib, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	require.NoError(t, store.Close())

	db, err := bolt.Open(filepath.Join(dir, "records.db"), 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Update(func(tx *bolt.Tx) error {
		bucket, err := tx.CreateBucket([]byte("documents/warmlists"))
		require.NoError(t, err)
		for _, list := range lists {
			content, err := json.Marshal(list)
			require.NoError(t, err)
			require.NoError(t, bucket.Put(fmt.Appendf(nil, "%s%q%q", list.Source, list.Namespace, list.Name), content))
		}
		return nil
	}))
	require.NoError(t, db.Close())
	return dir
}

func TestEveryListHasItsSeriesAtTheLimits(t *testing.T) {
	t.Parallel()
	const declared, discovered = 1000, 1000
	lists := make([]storedList, declared+discovered)
	for i := range lists {
		lists[i] = storedList{
			Key: warmers.Key{Source: "seeded", Name: fmt.Sprint("list-", i)},
			Spec: warmers.Spec{
				Images: []imagelist.Image{
					{Reference: "UP/App", Invalid: "it has capitals"},
					{Reference: "elsewhere.test/app:v1"},
				},
				Discovered: i >= declared,
			},
			Revision: 1,
		}
	}
	s := newStack(t, registrytest.Options{}, "--log-level=error", "--data-dir="+folderWithLists(t, lists)).run(t)
	for _, list := range lists {
		s.asker.Get("/api/v1/warmlists/" + list.Name + "?wait=60s")
	}

	var exported string
	rig.Eventually(t, "every image has its verdict", func() bool {
		exported = string(s.asker.Get("/metrics").Body)
		return !strings.Contains(exported, `state="warming",verdict=`)
	})
	series := func(name string) int { return strings.Count(exported, "\n"+name+"{") }
	require.Equal(t, 3*len(lists), series("larder_warmlist_state"))
	require.Equal(t, 2*len(lists), series("larder_warmlist_images"))
	require.Equal(t, len(lists), series("larder_warmlist_source_error"))
	require.Equal(t, 200, series("larder_warmlist_image_problem"))
	require.Zero(t, strings.Count(exported, "otel_metric_overflow"))
}

func TestOtherMetricsKeepTheirLimitOnSeries(t *testing.T) {
	m, err := newMeters()
	require.NoError(t, err)
	counter, err := m.general.Int64Counter("unbounded")
	require.NoError(t, err)
	for i := range maxSeries + 100 {
		counter.Add(t.Context(), 1, metric.WithAttributes(attribute.Int("label", i)))
	}

	reply := httptest.NewRecorder()
	m.handler.ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	require.Equal(t, maxSeries, strings.Count(reply.Body.String(), "\nunbounded_total{"))
}
