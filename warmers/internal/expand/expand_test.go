package expand

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/preflight"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func TestRefusedRepositoryIsAskedLessOftenThanOneThatIsDown(t *testing.T) {
	hourly := lists.Record{Spec: lists.Spec{Refresh: "1h"}}
	for verdict, wait := range map[preflight.Verdict]time.Duration{
		preflight.Unreachable:     30 * time.Second,
		preflight.Denied:          5 * time.Minute,
		preflight.ManifestUnknown: 5 * time.Minute,
	} {
		failed := lists.Match{Tried: epoch, Failure: &preflight.Failure{Verdict: verdict}}
		require.Equal(t, wait, new(Expander).due(hourly, failed).Sub(epoch), verdict)
	}
}

func TestLatestListingOfAPatternCountsAndEndsItsFailure(t *testing.T) {
	pattern := imagelist.TagPattern{Repository: "up.test/app", Semver: "*"}
	latest := lists.Listing{Pattern: pattern, Tags: []string{"v2"}, Listed: epoch.Add(2 * time.Hour)}
	older := lists.Listing{Pattern: pattern, Tags: []string{"v1"}, Listed: epoch.Add(time.Hour)}
	ofAnother := lists.Listing{Tags: []string{"v3"}, Listed: epoch.Add(3 * time.Hour)}
	match := lists.Match{Listing: lists.Listing{Pattern: pattern}, Tried: epoch, Failure: new(preflight.Failure)}

	adoptLatest(&match, []lists.Listing{latest, older, ofAnother})
	require.Equal(t, latest, match.Listing)
	require.Nil(t, match.Failure)
}
