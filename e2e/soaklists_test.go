//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/warmers"
)

// soakList is what a client may believe of a list. A version is its images' references, and is empty for no list.
type soakList struct {
	accepted string
	// doubted are the edits since that got no clear answer.
	doubted []string
	// ready is set if the accepted version has been seen so.
	ready bool
}

func versionOf(status warmers.Status) string {
	var references []string
	for _, image := range status.Images {
		references = append(references, image.Reference)
	}
	return strings.Join(references, "\n")
}

func (s *soak) edit(random *mathrand.Rand) {
	_, admin := s.pick(random)
	i := random.IntN(soakLists)
	l := &s.lists[i]
	url := fmt.Sprint(admin, "warmlists/", i)
	defer time.Sleep(200 * time.Millisecond)
	if l.accepted != "" && len(l.doubted) == 0 && random.IntN(5) > 0 {
		var status warmers.Status
		_, body := ask(http.MethodGet, url+"?wait=1s", "")
		if json.Unmarshal(body, &status) == nil && status.State == warmers.Ready && versionOf(status) == l.accepted {
			l.ready = true
		}
		return
	}
	// Together the lists always fit: none has one of the large images.
	first := random.IntN(4)*20 + 10 + random.IntN(8)
	method, version := http.MethodPut, fmt.Sprintf("up.test/app%d:v1\nup.test/app%d:v1", first, first+1)
	if random.IntN(6) == 0 {
		method, version = http.MethodDelete, ""
	}
	if status, _ := ask(method, url+"?refresh=5s", version); status/100 == 2 {
		s.edits.Add(1)
		*l = soakList{accepted: version}
	} else {
		l.doubted = append(l.doubted, version)
		l.ready = false
	}
}

// checkPromises switches the upstream off and kills every replica, so that nothing that is lost can be fetched again.
func (s *soak) checkPromises() {
	s.up.Stop()
	for _, r := range s.replicas {
		s.kill(r)
	}
	for _, r := range s.replicas {
		r.start()
	}
	for i, l := range s.lists {
		for _, r := range s.replicas {
			rig.Eventually(s.t, fmt.Sprintf("list %d is %+v", i, l), func() bool {
				version := versionOf(r.list(strconv.Itoa(i)))
				return version == l.accepted || slices.Contains(l.doubted, version)
			})
			for reference := range strings.FieldsSeq(l.accepted) {
				var n int
				_, _ = fmt.Sscanf(reference, "up.test/app%d", &n)
				if l.ready {
					r.Pull(fmt.Sprint("app", n), "v1", s.images[n])
					s.checks.Add(1)
				}
			}
		}
	}
	require.NoError(s.t, s.up.Resume())
}
