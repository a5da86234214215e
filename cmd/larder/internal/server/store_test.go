package server

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

func (s *stack) statusWarnings(t *testing.T) string {
	return strings.Join(call[api.ServerStatus](t, s, "GET status", "", http.StatusOK).Warnings, "\n")
}

func damageRecords(t *testing.T, dir string, damage func([]byte) []byte) {
	path := filepath.Join(dir, "records.db")
	records, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, damage(records), 0o600))
}

func zeroed(records []byte) []byte { return make([]byte, len(records)) }

func TestDamagedRecordsAreRecoveredOnlyWithTheSetting(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"zeroed": zeroed,
		"a list that does not decode": func(records []byte) []byte {
			return bytes.ReplaceAll(records, []byte(`"edited":"2`), []byte(`"edited":"?`))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := warming(t, "--max-size=8MiB")
			listed := s.up.AddImage("app", "v1", 1000)
			pulled := s.up.AddImage("other", "v1", 1000)
			s.put(t, "base", "app:v1")
			s.await(t, "base")
			s.puller.Pull("other", "v1", pulled)
			require.Zero(t, s.metric("larder_store_records_damaged"))
			s.stop()
			s.up.Stop()
			dir := s.settings.DataDir
			damageRecords(t, dir, damage)

			_, err := New(t.Context(), testSettings(t, s.up, "--data-dir="+dir), io.Discard)
			require.ErrorContains(t, err, "records.db is damaged")

			for range 2 {
				s = s.restart(t, "--recover-records")
				s.puller.Pull("app", "v1", listed)
				s.puller.Pull("other", "v1", pulled)
				require.Equal(t, warmers.Ready, s.await(t, "base").State)
				require.EqualValues(t, 1, s.metric("larder_store_records_damaged"))
				require.Contains(t, s.statusWarnings(t), filepath.Join(dir, storage.SetAsideName))
			}

			require.NoError(t, os.Remove(filepath.Join(dir, storage.SetAsideName)))
			s = s.restart(t)
			require.Zero(t, s.metric("larder_store_records_damaged"))
			require.Empty(t, s.statusWarnings(t))
		})
	}
}

func TestListWhoseFileDoesNotParseSurvivesRecovery(t *testing.T) {
	file := filepath.Join(t.TempDir(), "base")
	require.NoError(t, os.WriteFile(file, []byte("up.test/app:v1\n"), 0o600))
	s := warming(t)
	s.up.AddImage("app", "v1", 1000)
	s = s.restart(t, "--warm-file="+file)
	require.Equal(t, warmers.Ready, s.await(t, "base").State)
	s.stop()
	s.up.Stop()
	damageRecords(t, s.settings.DataDir, zeroed)
	require.NoError(t, os.WriteFile(file, []byte("not ::: a reference\n"), 0o600))

	s = s.restart(t, "--recover-records", "--warm-file="+file, "--pin-grace=0s")
	status := s.await(t, "base")
	require.Equal(t, warmers.Ready, status.State)
	require.Len(t, status.Images, 1)
}

func TestPrivateContentStaysPrivateAfterRecovery(t *testing.T) {
	t.Parallel()
	s, image := guarded(t, withLogin)
	s.owner().Pull("secret", "v1", image)
	s.stop()
	damageRecords(t, s.settings.DataDir, zeroed)

	s = s.restart(t, "--recover-records", "--client-credentials")
	requireNothingLeaks(t, s, image)
	s.up.ResetCounts()
	s.owner().Pull("secret", "v1", image)
	require.Zero(t, s.up.Count(match{Method: http.MethodGet, Path: string(image.Layers[0].Digest)}))
}

func TestAReadOnlyFolderServesHitsAndStreamsMisses(t *testing.T) {
	s := warming(t)
	held := s.up.AddImage("app", "v1", 1000)
	s.puller.Pull("app", "v1", held)
	s.stop()

	settings := testSettings(t, s.up, "--data-dir="+s.settings.DataDir, "--client-credentials", "--scrub-interval=1ms")
	settings.store.ReadOnly = true
	s = newStackWith(t, s.up, settings).run(t)
	cold := s.up.AddImage("app", "v2", 1000)
	s.puller.Pull("app", "v2", cold)
	require.False(t, s.stores(cold.Layers[0]))
	s.up.Stop()
	s.puller.Pull("app", "v1", held)
	require.NotContains(t, s.logs.String(), "level=ERROR")
	require.Equal(t, 1, strings.Count(s.logs.String(), "read-only"), s.logs.String())

	require.Contains(t, s.statusWarnings(t), "the volume is read-only")
	require.EqualValues(t, 1, s.metric("larder_store_read_only"))
	refusal := s.asker.Open(http.MethodPut, api.Prefix+"warmlists/base", "up.test/app:v1").Finish()
	require.GreaterOrEqual(t, refusal.Status, 500)
	require.Contains(t, string(refusal.Body), "the volume is read-only")
}

func TestStatusWarnsOfAVolumeSmallerThanTheLimit(t *testing.T) {
	t.Parallel()
	s := newStackOn(t, rig.Upstream(t, registrytest.Options{}), "--max-size=900TiB").run(t)
	require.Regexp(t, "the volume has only .*, less than --max-size allows", s.statusWarnings(t))
}
