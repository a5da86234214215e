package main

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/warmers"
)

// warmWithPrePull runs the command against a server that answers with each progress in turn, and then with the last.
func warmWithPrePull(t *testing.T, timeout string, answers ...*warmers.PrePullStatus) (out string, err error) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		key := warmers.Key{Source: warmers.FromAPI, Name: "model"}
		assert.NoError(t, json.NewEncoder(w).Encode(warmers.Status{Key: key, State: warmers.Ready, PrePull: answers[0]}))
		answers = answers[min(1, len(answers)-1):]
	}))
	defer server.Close()
	var output bytes.Buffer
	root := newRoot()
	root.SetOut(&output)
	root.SetErr(&output)
	root.SetArgs([]string{"warm", "model", "up.test/app:v1", "--pre-pull", "--server", server.URL, "--timeout", timeout})
	err = root.ExecuteContext(t.Context())
	return output.String(), err
}

func progressOf(state prepull.State, p prepull.Progress) *warmers.PrePullStatus {
	return &warmers.PrePullStatus{State: state, Detail: p.String(), Progress: p}
}

func TestWarmWaitsForEveryNode(t *testing.T) {
	pulling := progressOf(prepull.Pulling, prepull.Progress{Nodes: 2, Pulling: 2})
	out, err := warmWithPrePull(t, "0s", pulling, nil, progressOf(prepull.Done, prepull.Progress{Nodes: 2, Done: 2}))
	require.NoError(t, err)
	require.Contains(t, out, "pre-pull: 0 of 2 nodes have the images, 2 pulling\n")
	require.Contains(t, out, "pre-pull (Done): 2 of 2 nodes have the images\n")

	failures := []prepull.Failure{{Node: "a", Reference: "up.test/app:v1", Detail: "disk full"}}
	failed := progressOf(prepull.NodeFailed, prepull.Progress{Nodes: 2, Failed: 2, Failures: failures})
	_, err = warmWithPrePull(t, "0s", failed, failed, progressOf(prepull.Done, prepull.Progress{Nodes: 2, Done: 2}))
	require.NoError(t, err, "the nodes have tried again")

	defer func(wait time.Duration) { nodeRetryWait = wait }(nodeRetryWait)
	nodeRetryWait = 0
	out, err = warmWithPrePull(t, "0s",
		progressOf(prepull.NodeFailed, prepull.Progress{Nodes: 2, Pulling: 1, Failed: 1, Failures: failures}),
		progressOf(prepull.NodeFailed, prepull.Progress{Nodes: 2, Done: 1, Failed: 1, Failures: failures}))
	require.Equal(t, exitBroken, err)
	require.Contains(t, out, "1 of 2 nodes have the images, 1 failed\n  a: up.test/app:v1: disk full\n")
}

func TestWarmDoesNotPassUnlessNodesHaveTheImages(t *testing.T) {
	_, err := warmWithPrePull(t, "0s", progressOf(prepull.NoNodes, prepull.Progress{}))
	require.Equal(t, exitInconclusive, err)

	out, err := warmWithPrePull(t, "2s", nil)
	require.Equal(t, exitInconclusive, err)
	require.Contains(t, out, "stopped waiting; the nodes go on pulling")
}

func TestStatusHasARowForEachPrePull(t *testing.T) {
	require.Empty(t, describePrePulls([]warmers.Status{{}}, nil))
	list := warmers.Status{
		Key:     warmers.Key{Source: warmers.FromAPI, Name: "model"},
		PrePull: progressOf(prepull.Pulling, prepull.Progress{Nodes: 10, Done: 1, Pulling: 2, Waiting: 7, Skipped: 4}),
	}
	refused := &prepull.Status{State: prepull.NotAllowed, Detail: "ask"}
	workloads := []coverage.Workload{{Kind: "Deployment", Namespace: "shop", Name: "web", PrePull: refused}, {Name: "plain"}}
	text := describePrePulls([]warmers.Status{list}, &coverage.Report{Workloads: workloads})
	require.Regexp(t, `list model +1/10 +2 +7 +0 +4 +Pulling\nDeployment shop/web +0/0 .* NotAllowed: ask\n`, text)
	require.NotContains(t, text, "plain")
}
