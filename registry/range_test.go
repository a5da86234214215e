package registry_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
)

func TestRangesAreTheSameInEveryState(t *testing.T) {
	const size = 2 * mib
	ranges := map[string][2]int{
		"bytes=0-0":                         {0, 1},
		"bytes=100-199":                     {100, 200},
		"bytes=0-":                          {0, size},
		"bytes=1500000-":                    {1500000, size},
		"bytes=-10":                         {size - 10, size},
		"bytes=-9999999":                    {0, size},
		"bytes=2000000-9223372036854775807": {2000000, size},
	}
	for name, options := range map[string]rig.Options{
		"cached":           {},
		"streamed through": {MaxSize: mib},
		"Range ignored":    {Upstream: upConfig{Quirks: quirks{IgnoreRange: true}}},
		"unknown length":   {Upstream: upConfig{Quirks: quirks{UnknownLength: true}}},
		"all three":        {MaxSize: mib, Upstream: upConfig{Quirks: quirks{UnknownLength: true}}},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, options)
			for header, want := range ranges {
				blob := r.Up.AddBlob("app", size)
				for _, state := range []string{"cold", "warm"} {
					reply := open(r, blob, "Range", header).Finish()
					require.Equal(t, http.StatusPartialContent, reply.Status, "%s %s", state, header)
					wantRange := fmt.Sprintf("bytes %d-%d/%d", want[0], want[1]-1, size)
					require.Equal(t, wantRange, reply.Header.Get("Content-Range"))
					require.True(t, bytes.Equal(blob.Bytes()[want[0]:want[1]], reply.Body), "%s %s", state, header)
					r.PullBlob("app", blob) // The slice was not kept as the blob.
				}
			}
			blob := r.Up.AddBlob("app", size)
			for range 2 {
				reply := open(r, blob, "Range", "bytes=9999999-").Finish()
				require.Equal(t, http.StatusRequestedRangeNotSatisfiable, reply.Status)
				require.Equal(t, "bytes */"+strconv.Itoa(size), reply.Header.Get("Content-Range"))
				r.PullBlob("app", blob)
			}
		})
	}
}

func TestLazyPullersDoNotWaitForTheDownload(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		blob := r.Up.AddBlob("app", mib)
		release := r.Up.Inject(fault{StallAt: 4 * kib})
		whole := open(r, blob).Take(4 * kib)

		require.Equal(t, blob.Bytes()[10:20], open(r, blob, "Range", "bytes=10-19").Finish().Body)
		require.Equal(t, 1, r.Up.Count(match{}), "a range that has arrived needs no request")
		require.Equal(t, blob.Bytes()[mib-50:], open(r, blob, "Range", "bytes=-50").Finish().Body)
		require.Equal(t, blob.Bytes()[9000:9010], open(r, blob, "Range", "bytes=9000-9009").Finish().Body)

		resumed := open(r, blob, "Range", "bytes=500000-")
		require.Equal(t, 3, r.Up.Count(match{}), "an open-ended range shares the download")
		release()
		require.Equal(t, blob.Bytes()[500000:], resumed.Finish().Body)
		r.Want(whole.Finish(), blob.Digest)
	})
}

func TestRangesThatCannotBeHonouredColdGiveTheWholeBlob(t *testing.T) {
	r := start(t, rig.Options{})
	for _, headers := range [][]string{{"Range", "bytes=0-9,20-29"}, {"Range", "bytes=0-9", "If-Range", `"other"`}} {
		blob := r.Up.AddBlob("app", kib)
		r.Want(open(r, blob, headers...).Finish(), blob.Digest)
	}
}
