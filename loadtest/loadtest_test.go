package loadtest

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/loadtest/internal/node"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

func start(t *testing.T, plan Plan) *Test {
	plan.PullTimeout = time.Minute
	plan.Upstream.ImageSize = 100 << 10
	plan.Platform = oci.Platform{OS: "linux", Architecture: "amd64", Variant: "v1"}
	require.NoError(t, plan.Complete())
	test, err := Start(plan)
	require.NoError(t, err)
	t.Cleanup(test.Close)
	return test
}

func run(t *testing.T, plan Plan) Report {
	report, err := start(t, plan).Run(t.Context(), plan.Targets)
	require.NoError(t, err)
	return report
}

// runOnRig runs a plan over the in-memory network of a rig in virtual time.
func runOnRig(t *testing.T, r *rig.Rig, plan Plan) Report {
	test := start(t, plan)
	test.dial = r.Dial
	report, err := test.Run(t.Context(), plan.Targets)
	require.NoError(t, err)
	return report
}

// known is a registry with one image, and a plan to pull it 100 times in a row.
func known(t *testing.T, options registrytest.Options) (*registrytest.Upstream, registrytest.Image, Plan) {
	t.Parallel()
	up := rig.Upstream(t, options)
	return up, up.AddImage("app", "v1", 10_000), hundredPulls(up)
}

func hundredPulls(up *registrytest.Upstream) Plan {
	return Plan{
		Scenario: rollout,
		Targets:  []string{up.URL},
		Nodes:    1,
		Pulls:    100,
		Images:   []oci.Reference{{Repo: rig.Repo("app"), Tag: "v1"}},
	}
}

func TestCountsMatchAServerWithKnownFailures(t *testing.T) {
	up, image, plan := known(t, registrytest.Options{Auth: registrytest.Bearer})
	// A failed layer cancels the config beside it, which may or may not have come
	// by then. With the layer as the only blob, every byte is accounted for.
	layerOnly := fmt.Sprintf(`{"layers": [{"digest": %q, "size": %d}]}`, image.Layers[0].Digest, image.Layers[0].Size)
	up.PutManifest("app", "v1", oci.Manifest{MediaType: oci.MediaTypeManifest, Body: []byte(layerOnly)})
	layer := registrytest.Match{Path: string(image.Layers[0].Digest)}
	up.Inject(registrytest.Fault{Match: registrytest.Match{Path: "/token"}, Status: 500, Every: 10})
	up.Inject(registrytest.Fault{Match: layer, Status: 503, Times: 7})
	up.Inject(registrytest.Fault{Match: layer, CorruptAt: 5, Times: 4})
	up.Inject(registrytest.Fault{Match: layer, CutAt: 5000, Times: 2}) // These are resumed.
	result := run(t, plan).Targets[0]

	causes := map[string]int{}
	for _, e := range result.Errors {
		causes[e.Cause] = e.Count
	}
	require.Equal(t, map[string]int{"login": 10, "HTTP 503": 7, "wrong bytes": 4}, causes)
	require.Equal(t, []int{100, 21}, []int{result.Pulls, result.Failed})
	require.Equal(t, int64(90*len(layerOnly))+83*image.Layers[0].Size, result.Bytes,
		"90 pulls logged in, and 83 got a layer")
	require.Equal(t, up.BytesSent(registrytest.Match{}), result.Bytes)
	require.Equal(t, []string{"the error rate is 0.21, over 0"}, result.Breaches)
}

func TestPercentilesMatchAServerWithKnownDelays(t *testing.T) {
	options := rig.Options{Upstream: registrytest.Options{Latency: 5 * time.Millisecond}}
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		image := r.Up.AddImage("app", "v1", 10_000)
		plan := hundredPulls(r.Up)
		layer := registrytest.Match{Path: string(image.Layers[0].Digest)}
		r.Up.Inject(registrytest.Fault{Match: layer, Delay: 2 * time.Second, Every: 50})
		plan.Thresholds.MaxP99 = time.Second
		result := runOnRig(t, r, plan).Targets[0]
		for _, p := range []Percentiles{result.Pull, result.FirstByte} {
			require.GreaterOrEqual(t, p.P50, 0.015, "three answers in a row")
			require.Less(t, p.P95, 2.0, "only two in a hundred were delayed")
			require.GreaterOrEqual(t, p.P99, 2.0)
		}
		require.Len(t, result.Breaches, 1)
	})
}

func TestPercentilesAreExactAndLeaveFailuresOut(t *testing.T) {
	tally := &tally{errors: map[string]*ErrorCount{}}
	for i := 200; i > 0; i-- {
		tally.add(sample{total: time.Duration(i) * time.Second}, node.Outcome{})
	}
	tally.add(sample{total: time.Hour}, node.Outcome{Err: errors.New("lost")})
	require.Equal(t, Percentiles{P50: 100, P95: 190, P99: 198, Max: 200}, percentiles(tally.samples, wholePull))
}

func TestFixedRateDoesNotWaitForSlowPulls(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		r.Up.AddImage("app", "v1", 10_000)
		plan := hundredPulls(r.Up)
		release := r.Up.Inject(registrytest.Fault{Hang: true})
		plan.Rate, plan.Pulls = 200, 20
		go func() {
			defer release()
			rig.Eventually(t, "all have started, though none has ended", func() bool {
				return r.Up.Count(registrytest.Match{}) == 20
			})
		}()
		result := runOnRig(t, r, plan).Targets[0]
		require.Equal(t, []int{20, 0}, []int{result.Pulls, result.Failed})
		require.LessOrEqual(t, result.PullsPerSecond, 200.0)
		require.GreaterOrEqual(t, result.Pull.Max, 0.095, "the first waited for the last to be due")
	})
}

func TestLateStartCountsAgainstThePullAndTheGenerator(t *testing.T) {
	up, _, plan := known(t, registrytest.Options{})
	plan.PullTimeout = time.Minute
	target, err := parseTarget(up.URL, "")
	require.NoError(t, err)
	r := &round{
		test:    &Test{plan: plan},
		tally:   &tally{target: target, needed: map[oci.Digest]int64{}},
		options: node.Options{Target: target.url},
	}
	r.pullOnce(t.Context(), plan.Images[0], time.Now().Add(-time.Minute))
	require.Greater(t, r.tally.samples[0].total, time.Minute)
	require.Contains(t, r.tally.bottleneck(0), "late")
}

func TestSeveralTargetsTakeTurnsAndAreShownAsText(t *testing.T) {
	t.Parallel()
	report := run(t, Plan{Scenario: rollout, Nodes: 4, Targets: []string{"origin", "<script>=origin"}})
	second := report.Targets[1]
	require.Equal(t, 12, second.Pulls)
	require.Equal(t, 4.0, second.Upstream.PerByteNeeded, "with no mirror, each node costs the whole image")
	require.Equal(t, second.Pull.P50/report.Targets[0].Pull.P50, second.VersusFirst.PullP50)
	report.Targets[1].Name = `<script>"`
	var page strings.Builder
	require.NoError(t, report.WriteHTML(&page))
	require.NotRegexp(t, `<script|src=|href=|url\(|@import|NaN`, page.String())
	require.Equal(t, 8, strings.Count(page.String(), `class="line `))
}

func TestOutageFailsHalfThePullsThatHaveNoMirror(t *testing.T) {
	t.Parallel()
	result := run(t, Plan{Scenario: outage, Nodes: 1, Pulls: 20, Rounds: 2, Targets: []string{"origin"}}).Targets[0]
	require.Equal(t, "connection refused", result.Errors[0].Cause)
	require.Equal(t, []int{40, 20}, []int{result.Pulls, result.Failed})
}
