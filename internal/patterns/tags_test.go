package patterns

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
)

func selected(t *testing.T, line string, tags []string) string {
	pattern, err := ParseTagPattern(line)
	require.NoError(t, err)
	selector, err := pattern.Compile()
	require.NoError(t, err)
	found, _ := selector.Select(tags)
	return strings.Join(found, " ")
}

func TestPatternSelectsTheNewestTagsInAnyOrder(t *testing.T) {
	tags := strings.Fields("latest 1.29.9 1.30.0 1.30.2 1.30.10 v1.31.0 1.32.0-rc.1 2.0.0 20240101 20231231 " +
		"1.30.2-r9 1.30.2-r10 build-9 build-10 build-100 " + oci.FallbackTag(oci.DigestOf(nil)) + ".sig")
	random := rand.New(rand.NewPCG(1, 1))
	for line, want := range map[string]string{
		`app semver=">=1.30 <2" newest=3`:    "v1.31.0 1.30.10 1.30.2",
		`app semver=~1.30`:                   "1.30.10 1.30.2 1.30.0",
		`app semver=">=1.31-0" newest=3`:     "2.0.0 1.32.0-rc.1 v1.31.0",
		`app regex=^1\.30\.2`:                "1.30.2 1.30.2-r10 1.30.2-r9",
		`app regex=build newest=2`:           "build-100 build-10",
		`app semver=">=1.30-0" regex=-r\d+$`: "1.30.2-r10 1.30.2-r9",
		`app regex=^(latest|2.*|sha256.*)$`:  "2.0.0 latest 20240101 20231231",
		`app semver=* newest=1`:              "2.0.0",
		`app semver=3.x`:                     "",
	} {
		random.Shuffle(len(tags), func(i, j int) { tags[i], tags[j] = tags[j], tags[i] })
		require.Equal(t, want, selected(t, line, tags), line)
	}
}

func TestSelectionIsCapped(t *testing.T) {
	var tags []string
	for i := range 3 * MaxTags {
		tags = append(tags, fmt.Sprint("1.", i))
	}
	found := strings.Fields(selected(t, "app semver=*", tags))
	require.Len(t, found, MaxTags)
	require.Equal(t, "1.299", found[0])
}

func TestPatternReadsTheSameHoweverItIsQuoted(t *testing.T) {
	want := TagPattern{Repository: "docker.io/library/nginx", Semver: ">=1.30 <2", Regex: `^\d`, Newest: 3}
	for _, line := range []string{
		want.String(),
		`nginx newest=3 semver=>=1.30 <2 regex=^\d`,
		"nginx\tsemver = “>=1.30 <2”, regex='^\\d', newest=3 ",
	} {
		require.True(t, IsTagPattern(line), line)
		got, err := ParseTagPattern(line)
		require.NoError(t, err, line)
		require.Equal(t, want, got, line)
	}
	for _, line := range []string{"nginx:1.27", "a/b:1 c/d:2", "IMAGE=nginx", "run --regex=x"} {
		require.False(t, IsTagPattern(line), line)
	}
}

func TestFaultyPatternNamesItsFault(t *testing.T) {
	for line, cause := range map[string]string{
		`app semver=">=one"`:                    "is not a range",
		`app regex=(`:                           "missing closing )",
		`app regex=*-alpine`:                    "missing argument to repetition",
		`app newest=3`:                          "needs semver or regex",
		`app semver=1.x newest=0`:               "from 1 to 100",
		`app semver=1.x newest=101`:             "from 1 to 100",
		`app regex=a newst=3`:                   `has no "newst"`,
		`app regex=a regex=b`:                   "given twice",
		`app:v1 semver=1.x`:                     "no tag or digest",
		`app:latest semver=1.x`:                 "no tag or digest",
		`App semver=1.x`:                        "lower-case",
		`app regex=` + strings.Repeat("a", 501): "500 characters",
	} {
		_, err := ParseTagPattern(line)
		require.ErrorContains(t, err, cause, line)
	}
}
