//go:build e2e

package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/e2e/internal/images"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers/api"
)

// pushUnique puts an image that no other has on an upstream.
func pushUnique(t *testing.T, up *registrytest.Upstream, repo, tag string) oci.Digest {
	d, _ := images.Push(up, repo, tag, v1.ImageConfig{}, images.Layer(t, "file", []byte(rand.Text())))
	return d
}

// digestPulled is what containerd has for a tag after it has pulled it.
func (n node) digestPulled(reference string) oci.Digest {
	out, err := n.pull(reference)
	require.NoError(n.t, err, out)
	out, err = n.ctr("images", "ls", "name=="+reference)
	require.NoError(n.t, err, out)
	_, row, _ := strings.Cut(out, reference)
	return oci.Digest(strings.Fields(row)[1])
}

func TestContainerdGetsTheOldDigestUntilTheDelayEnds(t *testing.T) {
	t.Parallel()
	const reference, delay = "up.test/app:v1", 30 * time.Second
	config := rig.File(t, fmt.Sprintf("tag-delay: [{repositories: [up.test/*], delay: %s}]", delay))
	f := startFleet(t, registrytest.Options{}, 3, "--config="+config, "--tag-ttl=1s")
	var nodes []node
	for _, r := range f.replicas {
		nodes = append(nodes, startNodeOf(t, r.Larder))
	}
	old := pushUnique(t, f.up, "app", "v1")
	require.Equal(t, old, nodes[0].digestPulled(reference))

	// The other replicas meet the tag only after it has moved.
	moved := pushUnique(t, f.up, "app", "v1")
	var heldUntil time.Time
	rig.Eventually(t, "the move is seen", func() bool {
		require.Equal(t, old, nodes[1].digestPulled(reference))
		var history api.TagHistory
		require.NoError(t, json.Unmarshal(f.replicas[2].Admin.Get(api.Prefix+"cache/tags").Body, &history))
		if len(history.Tags) > 0 {
			heldUntil = history.Tags[0].LastMove.HeldUntil
		}
		return !heldUntil.IsZero()
	})

	for _, r := range f.replicas {
		r.Terminate()
		require.NoError(t, r.Wait())
	}
	f.redis.Kill()
	startRedis(t, f.redisPort)
	for _, r := range f.replicas {
		r.start()
	}

	oldPulls := 0
	for following := 0; following < len(nodes); time.Sleep(time.Second) {
		require.Less(t, time.Since(heldUntil), time.Minute, "the move is never followed")
		following = 0
		for _, n := range nodes {
			if n.digestPulled(reference) == moved {
				require.True(t, time.Now().After(heldUntil), "the move was followed early")
				following++
			} else {
				oldPulls++
			}
		}
	}
	require.GreaterOrEqual(t, oldPulls, len(nodes), "the delay ended before each replica was asked")
}
