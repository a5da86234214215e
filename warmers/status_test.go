package warmers

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/preflight"
)

func TestPublicStatusCarriesEveryField(t *testing.T) {
	image := lists.ImageStatus{
		Result:     preflight.Result{Reference: "up.test/app:v1"},
		State:      lists.Warm,
		HeldDigest: "sha256:held",
		Private:    true,
		Size:       1,
		Fetched:    2,
		LastMove:   &moves.Move{To: "sha256:moved"},
	}
	status := lists.Status{
		Key:          lists.Key{Source: lists.FromFile, Namespace: "folder", Name: "apps"},
		Revision:     3,
		State:        lists.Failed,
		Detail:       "detail",
		Platforms:    []string{"linux/arm64"},
		Refresh:      "1h",
		Referrers:    true,
		PrePull:      true,
		NodeSelector: map[string]string{"pool": "gpu"},
		Checked:      time.Unix(4, 0),
		SourceError:  "source error",
		BytesNeeded:  5,
		BytesFree:    6,
		Patterns:     []lists.PatternStatus{{Matching: 7}},
		Images:       []lists.ImageStatus{image},
		Warnings:     []imagelist.Warning{{}},
	}
	requireEveryFieldSet(t, reflect.ValueOf(image))
	requireEveryFieldSet(t, reflect.ValueOf(status))

	public := publicStatus(status)
	require.Equal(t, status.NodeSelector, public.PrePull.NodeSelector)
	public.PrePull = nil
	// Only the API knows an image's workloads, and what concerns nodes has just been compared.
	differing := strings.NewReplacer(
		" Workloads:[]", "", " PrePull:<nil>", "", " PrePull:true NodeSelector:map[pool:gpu]", "")
	require.Equal(t, differing.Replace(fmt.Sprintf("%+v", status)), differing.Replace(fmt.Sprintf("%+v", public)))
}

// requireEveryFieldSet keeps the sample complete when a field is added.
func requireEveryFieldSet(t *testing.T, sample reflect.Value) {
	t.Helper()
	for i := range sample.NumField() {
		require.False(t, sample.Field(i).IsZero(), "the sample lacks %s", sample.Type().Field(i).Name)
	}
}
