package agent

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

var layerPath = rig.BlobPath("app", oci.DigestOf([]byte("layer"))) + "?ns=up.test"

// holdPull gives the node a turn, and returns a client of the first host in its files while the pull runs.
func (n *testNode) holdPull(turn k8s.Turn) (first rig.Client, release func()) {
	hosts, released := make(chan []string, 1), make(chan struct{})
	n.runtime.duringPull = func(ctx context.Context) {
		content, _ := os.ReadFile(n.hostsFile("up.test"))
		hosts <- hostsIn(content)
		select {
		case <-released:
		case <-ctx.Done():
		}
	}
	n.applyPod()
	n.start()
	n.giveTurns(turn, jobOf("job", "up.test/app:v1"))
	return rig.NewClient(n.t, (<-hosts)[0]), func() { close(released) }
}

func peerAt(t *testing.T, serve http.HandlerFunc) k8s.Turn {
	peer := httptest.NewServer(serve)
	t.Cleanup(peer.Close)
	return k8s.Turn{Peer: "peer", Address: peer.Listener.Addr().String()}
}

func TestRelayTakesOnlyTheImagesRequestsToThePeer(t *testing.T) {
	n := newPullingNode(t)
	relay, release := n.holdPull(peerAt(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("X-Spegel-Mirrored")+r.Header.Get("Authorization")+" "+r.Header.Get("Range"))
	}))
	n.awaitHosts("other.test", n.config.Hosts.Mirror)
	echo := relay.Get(layerPath, "Authorization", "Basic secret", "Range", "bytes=5-")
	require.Equal(t, "true bytes=5-", string(echo.Body))
	for _, other := range []string{
		strings.Replace(layerPath, "/app/", "/another/", 1),
		strings.Replace(layerPath, "up.test", "other.test", 1),
		"/v2/app/manifests/v1?ns=up.test",
		"/debug/web/",
	} {
		require.Equal(t, http.StatusNotFound, relay.Get(other).Status, other)
	}
	require.Equal(t, []string{n.config.Hosts.Mirror}, hostsIn([]byte(n.readHosts("up.test"))), "the pull has its hosts")
	require.Equal(t, http.StatusOK, relay.Get(layerPath).Status)

	release()
	n.awaitReport(outcomes{"job": {Selected: true}})
}

func TestRelayPassesNoChallengeOn(t *testing.T) {
	n := newPullingNode(t)
	relay, _ := n.holdPull(peerAt(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Www-Authenticate", `Basic realm="peer"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	reply := relay.Get(layerPath)
	require.Equal(t, http.StatusNotFound, reply.Status)
	require.Empty(t, reply.Header.Get("Www-Authenticate"))
}

func TestRelayWaitsOnlyOnceForAPeerThatHangs(t *testing.T) {
	for name, sent := range map[string]int{"before its answer": 0, "within a layer": 1 << 20} {
		t.Run(name, func(t *testing.T) {
			n := newPullingNode(t)
			n.stall = 500 * time.Millisecond
			var requests atomic.Int32
			relay, _ := n.holdPull(peerAt(t, func(w http.ResponseWriter, r *http.Request) {
				requests.Add(1)
				if sent > 0 {
					_, _ = w.Write(make([]byte, sent))
				}
				<-r.Context().Done()
			}))
			first := relay.Get(layerPath)
			require.True(t, first.Status == http.StatusNotFound || first.Err != nil, "it must not pass for the layer")
			asked := requests.Load()
			require.Equal(t, http.StatusNotFound, relay.Get(layerPath).Status)
			require.Equal(t, asked, requests.Load())
		})
	}
}

func TestSeedGoesPastSpegelToTheMirror(t *testing.T) {
	n := newPullingNode(t)
	n.addSpegel()
	image := n.up.AddImage("app", "v1", 100)
	relay, _ := n.holdPull(k8s.Turn{Seed: true})
	layer := image.Layers[0]
	relay.Want(relay.Get(rig.BlobPath("app", layer.Digest)+"?ns=up.test"), layer.Digest)
}

func TestAgentThatStopsInAPullLeavesNoRelayInTheFiles(t *testing.T) {
	n := newPullingNode(t)
	n.config.DaemonSet = daemonSet
	n.applyDaemonSet("", "")
	n.holdPull(k8s.Turn{Seed: true})
	n.stop()
	require.Equal(t, []string{n.config.Hosts.Mirror}, hostsIn([]byte(n.readHosts("up.test"))))
}
