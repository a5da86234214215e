//go:build e2e

package rollout

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
)

const (
	testImageSize = 2 << 20
	testMbits     = 100
)

// source says who has served most of an image.
type source string

const (
	fromPeer   source = "a peer"
	fromMirror source = "the mirror"
	fromOrigin source = "the origin"
)

// pullFrom pulls as a pod would, and reports where the image came from. The mirror must be running.
func (f *fleet) pullFrom(n *node, i image) source {
	sentBefore, directBefore := f.sent(), i.originPulls()
	_, err := n.pull(i.reference)
	require.NoError(f.t, err)
	switch {
	case i.originPulls() > directBefore:
		return fromOrigin
	case f.sent()-sentBefore > float64(i.size)/2:
		return fromMirror
	}
	return fromPeer
}

// awaitPullFromPeer tries with new images, since Spegel may miss one that a peer has only just got.
func (f *fleet) awaitPullFromPeer(n, peer *node) (i image) {
	rig.Eventually(f.t, n.name+" pulls from "+peer.name, func() bool {
		i = push(f.t, testImageSize)
		require.Equal(f.t, fromMirror, f.pullFrom(peer, i))
		return f.pullFrom(n, i) == fromPeer
	})
	return i
}

func (n *node) hostsFolders() (names []string) {
	entries, err := os.ReadDir(n.hostsDir())
	require.NoError(n.t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestNodesTrySpegelThenLarderThenTheOrigin(t *testing.T) {
	f := newFleet(t, 3, testMbits)
	spegelFirst, larderFirst, byRegistry := f.nodes[0], f.nodes[1], f.nodes[2]
	oneRegistry := []string{"--mirrored-registries", "https://upstream.test", "--prepend-existing"}
	spegelFirst.configureSpegel()
	spegelFirst.startSpegel()
	f.startAgents()
	larderFirst.configureSpegel()
	larderFirst.startSpegel()
	byRegistry.configureSpegel(oneRegistry...)
	byRegistry.startSpegel()
	for _, n := range f.nodes {
		n.awaitBehindSpegel()
	}
	f.awaitPullFromPeer(byRegistry, spegelFirst)
	i := f.awaitPullFromPeer(larderFirst, spegelFirst)

	// Two peers have the tag as it was.
	moved := pushTo(t, i.repo, testImageSize)
	require.Equal(t, fromMirror, f.pullFrom(byRegistry, moved))
	require.True(t, byRegistry.has("upstream.test/"+i.repo+"@"+string(moved.digest)))

	// Spegel empties the folder whenever it starts.
	spegelFirst.configureSpegel()
	spegelFirst.awaitBehindSpegel()
	spegelFirst.awaitState("Proven")

	i = push(t, testImageSize)
	require.Equal(t, fromMirror, f.pullFrom(spegelFirst, i))
	larderFirst.spegel.end(syscall.SIGKILL)
	require.Equal(t, fromMirror, f.pullFrom(larderFirst, i))

	f.mirror.end(syscall.SIGKILL)
	for _, n := range f.nodes {
		i = push(t, testImageSize)
		_, err := n.pull(i.reference)
		require.NoError(t, err)
		require.Equal(t, 1, i.originPulls())
	}
	f.startMirror()

	larderFirst.uninstallSpegel()
	rig.Eventually(t, "the node asks only the mirror", func() bool {
		content := larderFirst.hostsFile("upstream.test")
		return strings.Contains(content, mirrorURL) && !strings.Contains(content, spegelPort)
	})
	require.Equal(t, fromMirror, f.pullFrom(larderFirst, push(t, testImageSize)))

	byRegistry.awaitBehindSpegel()
	for _, n := range f.nodes {
		n.agent.end(syscall.SIGTERM)
	}
	require.Empty(t, larderFirst.hostsFolders())
	require.Equal(t, []string{"_backup", "_default"}, spegelFirst.hostsFolders())
	require.Contains(t, byRegistry.hostsFile("upstream.test"), byRegistry.spegelAddress())
	require.NotContains(t, byRegistry.hostsFile("upstream.test"), mirrorURL)
	byRegistry.uninstallSpegel()
	require.Empty(t, byRegistry.hostsFolders())
}

// larder runs the command line, and returns its output and exit status.
func (f *fleet) larder(args ...string) (string, int) {
	args = append(args, "--server", adminURL, "--token-file", rig.File(f.t, token))
	cmd := exec.CommandContext(f.t.Context(), "larder", args...)
	out, _ := cmd.CombinedOutput() // The exit status tells.
	return string(out), cmd.ProcessState.ExitCode()
}

func TestWavesBehindSpegel(t *testing.T) {
	f := newFleet(t, 8, testMbits)
	f.startAgents()
	f.installSpegel()

	t.Run("the mirror serves only the first nodes", func(t *testing.T) {
		i, before := push(t, testImageSize), f.sent()
		out, code := f.larder("warm", "all", i.reference, "--pre-pull", "--timeout", "1m")
		require.Zero(t, code, out)
		require.Contains(t, out, "8 of 8 nodes have the images")
		for _, n := range f.nodes {
			require.True(t, n.has(i.reference), n.name)
		}
		// On busy processors a late seed is made up for, so the turns say how many there were.
		seeds := strings.Count(run(t, "kubectl", "get", "leases", "-n", "larder", "-o", "yaml"), `"seed":true`)
		require.Less(t, seeds, len(f.nodes))
		require.InDelta(t, seeds, (f.sent()-before)/float64(i.size), 0.5)
		require.Zero(t, i.originPulls())
		rig.Eventually(t, "the metrics have it too", func() bool {
			return f.admin().Metric("larder_prepull_nodes", `name="all"`, `state="done"`) == 8
		})
	})

	t.Run("nothing waits for a frozen node that is cordoned", func(t *testing.T) {
		frozen := f.nodes[3]
		frozen.signalAll(syscall.SIGSTOP)
		defer frozen.signalAll(syscall.SIGCONT)
		run(t, "kubectl", "cordon", frozen.name)
		out, code := f.larder("warm", "all", push(t, testImageSize).reference, "--pre-pull", "--timeout", "1m")
		require.Zero(t, code, out)
		require.Contains(t, out, "7 of 7 nodes have the images, 1 cordoned or not ready")
	})

	t.Run("a private image waits for Spegel's filter", func(t *testing.T) {
		n, i := f.nodes[7], pushTo(t, "private", testImageSize)
		run(t, "kubectl", "create", "secret", "docker-registry", "login",
			"--docker-server=upstream.test", "--docker-username=owner", "--docker-password=pw")
		const list = "prePull: true, imagePullSecrets: [{name: login}], nodeSelector: {kubernetes.io/hostname: %s}"
		f.declare(i, fmt.Sprintf(list, n.name))
		const filter = `^upstream\.test/private(:|$)`
		rig.Eventually(t, "the node refuses it", func() bool {
			out, _ := f.larder("status", "private", "--source", "cluster")
			return strings.Contains(out, "add '"+filter+"' to spegel.registryFilters")
		})
		require.False(t, n.has(i.reference))

		n.spegel.end(syscall.SIGKILL)
		n.startSpegel("--registry-filters", filter)
		n.awaitBehindSpegel()
		// A retry would come after half a minute.
		n.agent.end(syscall.SIGTERM)
		f.startAgent(n)
		run(t, "kubectl", "wait", "--for=condition=PrePulled", "warmlist/private", "--timeout=90s")

		spegel := rig.NewClient(t, "http://"+n.spegelAddress())
		for _, path := range []string{rig.ManifestPath("private", "v1"), rig.BlobPath("private", i.lastLayer.Digest)} {
			require.Equal(t, http.StatusNotFound, spegel.Get(path+"?ns=upstream.test").Status)
		}
		// The manual says that this is left.
		spegel.Want(spegel.Get(rig.BlobPath("any", i.lastLayer.Digest)+"?ns=upstream.test"), i.lastLayer.Digest)
	})
}
