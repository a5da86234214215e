package agent

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
)

// fakeSpegel has no content. It filters out the repository "secret" if it is told to.
type fakeSpegel struct {
	*httptest.Server
	down, filters atomic.Bool
}

func (n *testNode) addSpegel() *fakeSpegel {
	s := new(fakeSpegel)
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case s.down.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		case r.URL.Path == "/v2/":
		case s.filters.Load() && strings.HasPrefix(r.URL.Path, "/v2/secret/"):
			w.WriteHeader(http.StatusNotFound)
		default:
			http.Error(w, `{"errors": [{"code": "MANIFEST_UNKNOWN"}]}`, http.StatusNotFound)
		}
	}))
	n.t.Cleanup(s.Close)
	n.config.Hosts.Spegel.Address = s.Listener.Addr().String()
	return s
}

// hostsOf is a file as Spegel writes it.
func hostsOf(url string) string {
	return fmt.Sprintf("[host.'%s']\ncapabilities = ['pull', 'resolve']\ndial_timeout = '200ms'", url)
}

func (n *testNode) writeHosts(host, content string) {
	require.NoError(n.t, os.MkdirAll(filepath.Dir(n.hostsFile(host)), 0o755))
	require.NoError(n.t, os.WriteFile(n.hostsFile(host), []byte(content), 0o644))
}

// awaitHosts waits until a registry's file names exactly these URLs, in this order.
func (n *testNode) awaitHosts(host string, want ...string) {
	n.t.Helper()
	rig.Eventually(n.t, fmt.Sprint(host, " names ", want), func() bool {
		content, _ := os.ReadFile(n.hostsFile(host))
		return strings.Join(hostsIn(content), " ") == strings.Join(want, " ")
	})
}

func TestSpegelComesFirstOnlyWhileItAnswers(t *testing.T) {
	n := newNode(t)
	spegel := n.addSpegel()
	n.writeHosts("_default", hostsOf(spegel.URL))
	n.start()
	n.awaitState(proven)
	n.awaitHosts("up.test", spegel.URL, n.config.Hosts.Mirror)
	require.Equal(t, 1, strings.Count(n.readHosts("up.test"), "resolve"), "only the mirror resolves tags")
	require.NotContains(t, n.readHosts("larder-probe.invalid"), spegel.URL)
	require.True(t, n.agent.report().Spegel)

	spegel.down.Store(true)
	n.awaitHosts("up.test", n.config.Hosts.Mirror)
	require.Contains(t, n.api.AwaitEvent(nodeName, "SpegelDown"), "503 Service Unavailable")
	require.False(t, n.agent.report().Spegel)

	spegel.down.Store(false)
	n.awaitHosts("up.test", spegel.URL, n.config.Hosts.Mirror)
	n.stop()
	require.NoDirExists(t, filepath.Dir(n.hostsFile("up.test")))
	require.Equal(t, hostsOf(spegel.URL), n.readHosts("_default"))
}

func TestSpegelsFileForOneRegistryComesBack(t *testing.T) {
	n := newNode(t)
	spegel := n.addSpegel()
	own := hostsOf(spegel.URL) + fmt.Sprintf("\n[host.'%s'.header]\nAuthorization = 'Basic c2VjcmV0'", spegel.URL)
	// With prependExisting, Spegel has added the mirror from the files that it found.
	n.writeHosts("up.test", own+"\n\n"+hostsOf(n.config.Hosts.Mirror))
	withAnother := hostsOf(spegel.URL) + "\n\n" + hostsOf("https://another.test")
	n.writeHosts("other.test", withAnother)
	n.start()
	n.awaitState(proven)
	rig.Eventually(t, "the agent's file has Spegel's login", func() bool {
		return strings.Contains(n.readHosts("up.test"), `Authorization = "Basic c2VjcmV0"`)
	})
	require.Equal(t, withAnother, n.readHosts("other.test"))
	require.Equal(t, []string{"other.test"}, n.agent.report().Bypassing)

	n.mirrorDown.Store(true)
	n.awaitState(mirrorDown)
	require.Equal(t, own, n.readHosts("up.test"))
}

func TestFilesThatSpegelHasBackedUpAreRemoved(t *testing.T) {
	n := newNode(t)
	spegel := n.addSpegel()
	n.start()
	n.awaitState(proven)

	n.writeHosts("_backup/theirs.test", "# theirs")
	backup := filepath.Join(n.config.Dir, "_backup", "up.test")
	require.NoError(t, os.Rename(filepath.Dir(n.hostsFile("up.test")), backup))
	n.awaitHosts("up.test", spegel.URL, n.config.Hosts.Mirror)
	n.awaitHosts("_backup/up.test")
	require.FileExists(t, n.hostsFile("_backup/theirs.test"))
	require.Empty(t, n.agent.report().Bypassing)
}

func TestAgentThatIsNotToldOfSpegelNamesTheChartValue(t *testing.T) {
	n := newNode(t)
	n.writeHosts("_default", hostsOf("http://10.0.0.7:30020"))
	require.NoError(t, os.Mkdir(filepath.Join(n.config.Dir, "_backup"), 0o755))
	n.start()
	require.Contains(t, n.api.AwaitEvent(nodeName, "MirrorNotUsed"), "set nodeAgent.spegel.enabled")
}
