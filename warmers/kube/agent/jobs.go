package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/larder/larder/warmers/kube/internal/k8s"
)

// assignment is a job that the node may pull.
type assignment struct {
	job      k8s.Job
	turn     k8s.Turn
	received time.Time
	slots    *semaphore.Weighted
	// ended is set once each image has had its attempt. took is the time until then, if any was downloaded.
	ended bool
	took  time.Duration
}

// jobWatch follows what the server wants of this node. It reads a job only when it is the node's turn.
type jobWatch struct {
	agent       *Agent
	leases      *k8s.View[*k8s.AgentLease]
	withoutTurn *k8s.View[[]k8s.Job]

	known map[string]*assignment // by the job's ID
	// readAfter holds reads back when one has failed.
	readAfter time.Time
}

func watchJobs(ctx context.Context, a *Agent, changed func()) *jobWatch {
	lease := k8s.Query{Resource: k8s.Leases, Namespace: a.client.Namespace, Name: a.Pod}
	configMap := k8s.Query{Resource: k8s.ConfigMaps, Namespace: a.client.Namespace, Name: a.PrePull}
	return &jobWatch{
		agent:       a,
		leases:      k8s.Watch(ctx, a.client, lease, k8s.AgentLeaseOf, changed),
		withoutTurn: k8s.Watch(ctx, a.client, configMap, jobsWithoutTurn, changed),
	}
}

// jobsWithoutTurn are those of a server that gives no turns.
func jobsWithoutTurn(configMap *unstructured.Unstructured) (jobs []k8s.Job) {
	data, _, _ := unstructured.NestedStringMap(configMap.Object, "data")
	if data[k8s.WavesKey] == "" {
		_ = json.Unmarshal([]byte(data[k8s.JobsKey]), &jobs) // There are none at first.
	}
	return jobs
}

func (w *jobWatch) synced() bool { return w.leases.Synced() && w.withoutTurn.Synced() }

// lease is nil until the agent has reported.
func (w *jobWatch) lease() *k8s.AgentLease {
	return w.leases.Get(w.agent.client.Namespace + "/" + w.agent.Pod)
}

// assignments are the present ones, the oldest first.
func (w *jobWatch) assignments(ctx context.Context) []*assignment {
	present := map[string]*assignment{}
	for _, job := range slices.Concat(w.withoutTurn.Items()...) {
		present[job.ID] = cmp.Or(w.known[job.ID], w.newAssignment(job, k8s.Turn{}))
	}
	if lease := w.lease(); lease != nil {
		for id, turn := range lease.Turns {
			if a := w.assignmentOf(ctx, id, turn); a != nil {
				present[id] = a
			}
		}
	}
	w.known = present
	return slices.SortedFunc(maps.Values(present), func(a, b *assignment) int { return a.received.Compare(b.received) })
}

func (w *jobWatch) newAssignment(job k8s.Job, turn k8s.Turn) *assignment {
	return &assignment{job: job, turn: turn, received: time.Now(), slots: w.agent.newSlots()}
}

// assignmentOf is nil while the job cannot be read.
func (w *jobWatch) assignmentOf(ctx context.Context, id string, turn k8s.Turn) *assignment {
	if known := w.known[id]; known != nil || time.Now().Before(w.readAfter) {
		return known
	}
	job, err := w.read(ctx, id)
	if err == nil {
		return w.newAssignment(job, turn)
	}
	// The server takes back the turn for a job that it has deleted.
	if !apierrors.IsNotFound(err) && ctx.Err() == nil {
		w.agent.Log.Warn("a job to pre-pull could not be read", "cause", err)
	}
	w.readAfter = time.Now().Add(w.agent.every.probe)
	return nil
}

func (w *jobWatch) read(ctx context.Context, id string) (job k8s.Job, err error) {
	client := w.agent.client
	name := k8s.JobName(w.agent.PrePull, id)
	configMap, err := k8s.Get[corev1.ConfigMap](ctx, client, k8s.ConfigMaps, client.Namespace, name)
	if err != nil {
		return job, err
	}
	err = json.Unmarshal([]byte(configMap.Data[k8s.JobKey]), &job)
	return job, err
}
