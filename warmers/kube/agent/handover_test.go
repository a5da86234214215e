package agent

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/nodeconfig"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/k8stest"
)

const (
	daemonSet = "larder-agent"
	install   = "larder/larder"
)

func newNodeInDaemonSet(t *testing.T) *testNode {
	n := newNode(t)
	n.config.DaemonSet = daemonSet
	n.applyDaemonSet("", "")
	n.api.Apply(`{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: larder, name: larder-agent}}`)
	return n
}

func (n *testNode) applyDaemonSet(metadata, podSpec string) {
	n.api.Apply(fmt.Sprintf(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {namespace: larder, name: %s, %s},
		spec: {template: {spec: {containers: [{volumeMounts: [{mountPath: %q}]}], %s}}}}`,
		daemonSet, metadata, n.config.Dir, podSpec))
}

func (n *testNode) awaitNodeMirror(want state) (report k8s.NodeReport) {
	n.t.Helper()
	rig.Eventually(n.t, "the node is reported as "+string(want), func() bool {
		report = k8stest.Get[struct{ Report k8s.NodeReport }](n.api, "nodemirrors", "", nodeName).Report
		return report.State == string(want)
	})
	return report
}

// writeWaitingFiles does what larder hosts --agent does, and what an agent of the last release did.
func (n *testNode) writeWaitingFiles(mirror string) {
	config := n.config.Hosts
	config.Mirror = mirror
	config.Agent = install
	plan, err := nodeconfig.NewPlan("containerd", config)
	require.NoError(n.t, err)
	_, _, err = plan.Write(n.config.Dir, false)
	require.NoError(n.t, err)
}

func TestFilesStayOnlyIfAnotherAgentWillCome(t *testing.T) {
	const deleted = `deletionTimestamp: "2026-01-01T00:00:00Z"`
	for name, test := range map[string]struct {
		before, then func(*testNode)
		stay         bool
	}{
		"a restart":         {stay: true},
		"the API is down":   {then: func(n *testNode) { n.api.Break("daemonsets", k8stest.Unavailable) }, stay: true},
		"a forced deletion": {then: func(n *testNode) { n.api.Break("daemonsets", k8stest.Unauthorized) }, stay: true},
		"a cordoned node": {
			before: func(n *testNode) { n.applyNode("{key: node.kubernetes.io/unschedulable}") },
			stay:   true,
		},
		"the set is gone":      {then: func(n *testNode) { n.api.Delete("daemonsets", "larder", daemonSet) }},
		"the set is going":     {then: func(n *testNode) { n.applyDaemonSet(deleted, "") }},
		"another pool":         {then: func(n *testNode) { n.applyDaemonSet("", "nodeSelector: {pool: b}") }},
		"an untolerated taint": {before: func(n *testNode) { n.applyNode("{key: gpu, effect: NoSchedule}") }},
		"another folder": {then: func(n *testNode) {
			n.api.Apply(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {namespace: larder, name: larder-agent},
				spec: {template: {spec: {containers: [{volumeMounts: [{mountPath: /elsewhere}]}]}}}}`)
		}},
		"the namespace is going": {then: func(n *testNode) {
			n.api.Apply(`{apiVersion: v1, kind: Namespace, metadata: {name: larder, ` + deleted + `}}`)
		}},
		"the rights go, and then the account": {then: func(n *testNode) {
			n.api.Break("daemonsets", k8stest.Forbidden)
			background.Go(func() {
				asked := func() bool { return n.api.Count(http.MethodGet, "daemonsets") > 0 }
				pause.Until(n.t.Context(), time.Millisecond, asked)
				n.api.Delete("serviceaccounts", "larder", daemonSet)
			})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNodeInDaemonSet(t)
			if test.before != nil {
				test.before(n)
			}
			n.start()
			n.awaitNodeMirror(proven)
			rig.Eventually(t, "the account has been looked for", n.agent.account.Synced)
			if test.then != nil {
				test.then(n)
			}
			n.stop()

			left, err := os.ReadDir(n.config.Dir)
			require.NoError(t, err)
			require.Equal(t, test.stay, len(left) > 0)
		})
	}
}

func TestEarlierReleaseRemovesNoFilesOfARunningAgent(t *testing.T) {
	n := newNodeInDaemonSet(t)
	n.writeWaitingFiles(n.config.Hosts.Mirror)
	n.start()
	n.awaitState(proven)
	require.Empty(t, n.api.Events(nodeName, "HostsLeftAlone"))

	require.NoError(t, nodeconfig.RemoveHosts(n.config.Dir, install))
	require.FileExists(t, n.hostsFile("up.test"))

	// After a rollback they are that release's again.
	n.stop()
	require.NoError(t, nodeconfig.RemoveHosts(n.config.Dir, install))
	require.NoFileExists(t, n.hostsFile("up.test"))
}

func TestNextAgentWaitsForItsTurn(t *testing.T) {
	n := newNodeInDaemonSet(t)
	n.start()
	n.awaitState(proven)
	stopFirst := n.stop

	n.config.Hosts.Upstreams = []string{"up.test", "new.test"}
	n.config.Meter = k8stest.NewMetrics(t).Meter
	n.startAgent()
	rig.Eventually(t, "the next agent waits", func() bool {
		return strings.Contains(n.logs.String(), "waiting for the previous")
	})
	require.NoFileExists(t, n.hostsFile("new.test"))

	stopFirst()
	require.FileExists(t, n.hostsFile("up.test"))
	rig.Eventually(t, "the new entries are reported", func() bool {
		return fmt.Sprint(n.awaitNodeMirror(proven).Registries) == "[new.test up.test]"
	})
}

func TestFilesOutlastARestartWithoutTheAPI(t *testing.T) {
	n := newNodeInDaemonSet(t)
	n.writeWaitingFiles(n.config.Hosts.Mirror)
	n.config.Hosts.Mirror = ""
	n.config.Service = "larder"
	n.api.Break("services", k8stest.Hang)
	n.start()
	n.awaitState(proven)
}

func TestReportNamesTheRegistriesThatReachTheMirror(t *testing.T) {
	n := newNodeInDaemonSet(t)
	mirror, err := url.Parse(n.config.Hosts.Mirror)
	require.NoError(t, err)
	n.writeForeignHosts("other.test")
	require.NoError(t, os.WriteFile(n.hostsFile("other.test"), fmt.Appendf(nil, "# [host.%q]", mirror), 0o644))
	n.writeForeignHosts("static.test")
	require.NoError(t, os.WriteFile(n.hostsFile("static.test"), fmt.Appendf(nil, "[host.%q]", mirror), 0o644))
	n.start()

	report := n.awaitNodeMirror(proven)
	require.Equal(t, []string{"static.test", "up.test"}, report.Registries)
	require.False(t, report.Sends("other.test"))

	n.mirrorDown.Store(true)
	report = n.awaitNodeMirror(mirrorDown)
	require.Contains(t, report.Message, "503")
	require.NotEmpty(t, report.Fix)

	n.api.Delete("nodemirrors", "", nodeName)
	n.awaitNodeMirror(mirrorDown)
}

func TestOldReportIsConfirmed(t *testing.T) {
	n := newNodeInDaemonSet(t)
	n.start()
	report := n.awaitNodeMirror(proven)
	report.Confirmed.Time = time.Now().Add(-time.Hour)
	content, err := json.Marshal(report)
	require.NoError(t, err)
	n.api.Apply(fmt.Sprintf(`{apiVersion: larder.dev/v1alpha1, kind: NodeMirror, metadata: {name: %s}, report: %s}`,
		nodeName, content))
	rig.Eventually(t, "the time is renewed", func() bool {
		return time.Since(n.awaitNodeMirror(proven).Confirmed.Time) < time.Hour/2
	})
}

func TestMirrorThatAnswersIsNotExchangedForOneThatDoesNot(t *testing.T) {
	n := newNodeInDaemonSet(t)
	n.writeWaitingFiles(n.config.Hosts.Mirror)
	n.config.Hosts.Mirror = "http://" + rig.ReservedAddress(t)
	a, err := New(n.config)
	require.NoError(t, err)
	require.ErrorContains(t, a.Prepare(t.Context()), "--mirror does not answer")

	n.mirrorDown.Store(true)
	require.NoError(t, a.Prepare(t.Context()))
	require.Contains(t, n.readHosts("up.test"), runningSuffix)
}
