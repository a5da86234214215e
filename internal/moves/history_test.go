package moves

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func hour(n int) time.Time { return epoch.Add(time.Duration(n) * time.Hour) }

// servedAfter has the upstream answer with one letter each hour, and gives the letters that are served.
func servedAfter(answers string, delay time.Duration) string {
	var h History
	var served strings.Builder
	for i, letter := range answers {
		if letter == '-' { // Nobody asks.
			served.WriteRune(letter)
			continue
		}
		h = h.observe(oci.Digest(letter), hour(i), hour(i), delay)
		served.WriteString(string(h.served()))
	}
	return served.String()
}

func TestWhichDigestIsServed(t *testing.T) {
	for name, test := range map[string]struct {
		delay           time.Duration
		answers, served string
	}{
		"no delay":                            {0, "abca", "abca"},
		"the delay runs from the first sight": {3 * time.Hour, "a--bbbb", "a--aaab"},
		"a withdrawn digest is never served":  {3 * time.Hour, "abaaaaa", "aaaaaaa"},
		"not even if nobody asked meanwhile":  {3 * time.Hour, "ab----cccc", "aa----aaac"},
		"a digest that returns waits again":   {3 * time.Hour, "ababbbb", "aaaaaab"},
		"a rollback waits too":                {time.Hour, "abbaa", "aabba"},
		"frozen":                              {frozen, "abbbbcccc", "aaaaaaaaa"},
		"the served one is never trimmed":     {frozen, "abcdefghijklmnop", "aaaaaaaaaaaaaaaa"},
	} {
		require.Equal(t, test.served, servedAfter(test.answers, test.delay), name)
	}
}

func TestAnswerThatWasOvertakenIsNoMove(t *testing.T) {
	h := History{}.observe("a", hour(0), hour(0), 0).observe("b", hour(2), hour(2), 0)
	require.Equal(t, h, h.observe("a", hour(1), hour(3), 0))
}

func TestReplicaThatMissedTheOldDigestCannotEndADelay(t *testing.T) {
	const delay = 24 * time.Hour
	old := History{}.observe("a", hour(0), hour(0), delay)
	newcomer := History{}.observe("b", hour(1), hour(1), delay).observe("b", hour(30), hour(30), delay)
	require.Equal(t, oci.Digest("a"), old.merge(newcomer).served())
	require.Equal(t, oci.Digest("a"), newcomer.merge(old).served())

	returned := newcomer.observe("c", hour(31), hour(31), delay).observe("b", hour(32), hour(32), delay)
	require.Equal(t, oci.Digest("a"), old.merge(returned).served())
}

func TestMergedHistoriesAgreeAndStayBounded(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		replicas := make([]History, 2)
		current := 'a'
		for i := range 60 {
			if random.IntN(3) == 0 {
				current = 'a' + random.Int32N(4)
			}
			r := random.IntN(2)
			replicas[r] = replicas[r].observe(oci.Digest(current), hour(i), hour(i), 2*time.Hour)
		}
		merged := replicas[0].merge(replicas[1])
		require.Equal(t, merged, replicas[1].merge(replicas[0]), "seed %d", seed)
		require.Equal(t, merged.served(), merged.merge(merged).served(), "seed %d", seed)
		require.LessOrEqual(t, len(merged), maxVersions)
	}
}

func TestKeyGivesItsNameBack(t *testing.T) {
	for _, private := range []bool{false, true} {
		name := storage.TagName{Repo: oci.Repo{Host: "localhost:5000", Name: "a/b"}, Tag: "v1", Private: private}
		require.Equal(t, name, nameOf(keyOf(name)))
	}
}

func TestFirstRuleThatMatchesDecides(t *testing.T) {
	var all rules
	for _, r := range []Rule{
		{Repositories: []string{"docker.io/nginx"}, Tags: []string{"dev-*"}, Delay: "0s"},
		{Repositories: []string{"quay.io/*", "docker.io/library/*"}, Delay: "1h"},
	} {
		parsed, err := r.parse()
		require.NoError(t, err)
		all = append(all, parsed)
	}
	for reference, delay := range map[string]time.Duration{"nginx:dev-1": 0, "nginx:1": time.Hour, "ghcr.io/a:1": 0} {
		ref, err := oci.ParseReference(reference)
		require.NoError(t, err)
		require.Equal(t, delay, all.delayOf(storage.TagName{Repo: ref.Repo, Tag: ref.Tag}), reference)
	}
}
