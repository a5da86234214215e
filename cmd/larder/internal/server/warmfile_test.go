package server

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/warmers/api"
)

// swapConfigMap changes a volume's one file as the kubelet does.
func swapConfigMap(t *testing.T, volume, content string) {
	version := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(version, "base.txt"), []byte(content), 0o600))
	require.NoError(t, os.Symlink(version, filepath.Join(volume, "..data_tmp")))
	require.NoError(t, os.Rename(filepath.Join(volume, "..data_tmp"), filepath.Join(volume, "..data")))
	_ = os.Symlink("..data/base.txt", filepath.Join(volume, "base.txt")) // It stays from the first time.
}

func TestWatchedFileSurvivesSwapsAndSlips(t *testing.T) {
	for name, watched := range map[string]string{"folder": "", "file": "base.txt"} {
		t.Run(name, func(t *testing.T) {
			volume := t.TempDir()
			swapConfigMap(t, volume, "up.test/app:v1")
			flag := "--warm-file=" + filepath.Join(volume, watched)
			s := warming(t, flag)
			v2 := s.up.AddImage("app", "v2", 100)
			swapConfigMap(t, volume, "up.test/app:v2")
			rig.Eventually(t, "the new list is warm", func() bool {
				return outline(s.now(t, "base.txt")) == "ready, warm ok"
			})
			call[api.Problem](t, s, "DELETE warmlists/base.txt", "", http.StatusConflict)

			for _, mistake := range []struct{ content, says string }{
				{"kind: [", "not valid YAML"},
				{"", "no images"},
				{"up.test/app:v1\nup.test/app::v2", "base.txt:2"},
			} {
				swapConfigMap(t, volume, mistake.content)
				rig.Eventually(t, "the list says "+mistake.says, func() bool {
					return strings.Contains(s.now(t, "base.txt").SourceError, mistake.says)
				})
				require.Equal(t, "ready, warm ok", outline(s.now(t, "base.txt")))
			}
			require.Equal(t, 1.0, s.metric("larder_warmlist_source_error"))

			require.NoError(t, os.RemoveAll(volume))
			s = s.restart(t, flag)
			status := s.await(t, "base.txt")
			require.Contains(t, status.SourceError, "no such file")
			require.Equal(t, v2.Digest, status.Images[0].HeldDigest)

			s = s.restart(t)
			rig.Eventually(t, "the list goes with its setting", func() bool {
				return len(call[api.Lists](t, s, "GET warmlists", "", http.StatusOK).WarmLists) == 0
			})
			require.Zero(t, s.metric("larder_store_pinned_bytes"))
		})
	}
}
