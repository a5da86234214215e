package kube

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
	"github.com/larder/larder/warmers/kube/internal/waves"
)

// prePullViews are nil unless the controller pre-pulls.
type prePullViews struct {
	own    *k8s.View[ownConfigMap]
	jobs   *k8s.View[k8s.Job]
	leases *k8s.View[*k8s.AgentLease]
}

// ownConfigMap is the install's, which owns those of the jobs.
type ownConfigMap struct {
	uid  types.UID
	data map[string]string
}

func ownConfigMapOf(object *unstructured.Unstructured) ownConfigMap {
	data, _, _ := unstructured.NestedStringMap(object.Object, "data")
	return ownConfigMap{uid: object.GetUID(), data: data}
}

func jobOf(configMap *unstructured.Unstructured) (job k8s.Job) {
	content, _, _ := unstructured.NestedString(configMap.Object, "data", k8s.JobKey)
	_ = json.Unmarshal([]byte(content), &job) // One that cannot be read has no ID, and is left alone.
	return job
}

func (c *Controller) watchPrePulls() {
	namespace, labels := c.client.Namespace, k8s.PrePullLabel+"="+c.PrePull
	changed := func() {
		c.reportSoon()
		c.turnsDue.Send() // Another node may be able to start.
	}
	own := k8s.Query{Resource: k8s.ConfigMaps, Namespace: namespace, Name: c.PrePull}
	jobs := k8s.Query{Resource: k8s.ConfigMaps, Namespace: namespace, Labels: labels}
	leases := k8s.Query{Resource: k8s.Leases, Namespace: namespace, Labels: labels}
	c.views.prePull = prePullViews{
		own:    addView(c, own, ownConfigMapOf, changed),
		jobs:   addView(c, jobs, jobOf, changed),
		leases: addView(c, leases, k8s.AgentLeaseOf, changed),
	}
}

func (c *Controller) prePullIsSynced() bool {
	views := c.views.prePull
	if agents := c.views.install.agents; agents != nil && !agents.Synced() {
		return false
	}
	return c.PrePulls() && c.nodesCounted.Load() && views.own.Synced() && views.jobs.Synced() && views.leases.Synced()
}

// prePullNodes gives each node its agent's Lease. While an agent is replaced there are two, and the newer counts.
func (c *Controller) prePullNodes() []waves.Node {
	if !c.PrePulls() {
		return nil
	}
	leases := map[string]*k8s.AgentLease{}
	for _, lease := range c.views.prePull.leases.Items() {
		if other := leases[lease.Report.Node]; other == nil || lease.IsNewerThan(other) {
			leases[lease.Report.Node] = lease
		}
	}
	agent := c.agentPlacement()
	var nodes []waves.Node
	for _, node := range *c.nodes.Load() {
		n := waves.Node{Node: node.Node, Lease: leases[node.Name()]}
		if n.Lease == nil {
			_, repelled := agent.Untolerated(node.Node)
			n.ExpectsAgent = !repelled && node.Labels[corev1.LabelOSStable] == "linux"
		}
		nodes = append(nodes, n)
	}
	return nodes
}

// agentPlacement tolerates nothing if the agents' DaemonSet is not known.
func (c *Controller) agentPlacement() placement.Pod {
	if view := c.views.install.agents; view != nil {
		if set := view.Get(c.client.Namespace + "/" + c.agentsName()); set.workload != nil {
			return set.workload.placement
		}
	}
	return placement.Pod{}
}

// keepGivingTurns has a loop of its own, since every moment between a node's end and the next one's start is lost.
func (c *Controller) keepGivingTurns() {
	scheduler := waves.NewScheduler()
	for c.turnsDue.Wait(c.ctx, c.nextStepAfter(scheduler)) {
		plan := c.prePulls.Load()
		if plan == nil || !c.writes() {
			scheduler = waves.NewScheduler()
			continue
		}

		nodes := c.prePullNodes()
		jobs, publishErr := c.publishJobs(plan.jobs(), nodes)
		start := time.Now()
		writes := scheduler.Step(start, nodes, jobs)
		rest := waves.RestAfter(time.Since(start))
		if err := errors.Join(publishErr, c.writeTurns(scheduler, writes)); err != nil && c.ctx.Err() == nil {
			c.Log.Warn("the node agents could not be told what to pull", "cause", err)
			rest = 4 * c.loopEvery
			c.turnsDue.Send()
		}
		pause.For(c.ctx, rest)
	}
}

func (c *Controller) nextStepAfter(scheduler *waves.Scheduler) time.Duration {
	if scheduler.Busy() {
		return c.loopEvery
	}
	return recountEvery
}

// concurrentTurnWrites leave the rest of the controller a place in the client's queue.
const concurrentTurnWrites = 8

// writeTurns returns the first failure.
func (c *Controller) writeTurns(scheduler *waves.Scheduler, writes []waves.Write) (first error) {
	errs := make([]error, len(writes))
	var group background.Group
	group.SetLimit(concurrentTurnWrites)
	for i, w := range writes {
		group.Go(func() {
			edit := k8s.SetAnnotation(k8s.TurnsKey, w.Turns)
			errs[i] = c.client.Patch(c.ctx, k8s.Leases, c.client.Namespace, w.Lease, edit)
		})
	}
	group.Wait()
	for i, err := range errs {
		if err == nil || apierrors.IsNotFound(err) { // The agent has gone.
			continue
		}
		scheduler.Undo(writes[i])
		if first == nil {
			first = err
		}
	}
	return first
}

// publishJobs makes the jobs' ConfigMaps be those of the wanted jobs, and returns the jobs that agents can read.
func (c *Controller) publishJobs(wanted []waves.Job, nodes []waves.Node) (readable []waves.Job, err error) {
	namespace := c.client.Namespace
	own := c.views.prePull.own.Get(namespace + "/" + c.PrePull)
	if own.uid == "" {
		return nil, errors.New("the ConfigMap " + c.PrePull + " is missing")
	}
	unwanted := map[string]bool{}
	for _, job := range c.views.prePull.jobs.Items() {
		unwanted[job.ID] = true
	}
	delete(unwanted, "")

	for _, job := range wanted {
		if unwanted[job.ID] {
			delete(unwanted, job.ID)
			readable = append(readable, job)
		} else if err == nil {
			err = c.createJob(job.Job, own.uid)
		}
	}
	for id := range unwanted {
		if err == nil {
			err = c.client.Delete(c.ctx, k8s.ConfigMaps, namespace, k8s.JobName(c.PrePull, id))
		}
	}
	if data := ownData(wanted, nodes); err == nil && !maps.Equal(data, own.data) {
		err = c.client.Patch(c.ctx, k8s.ConfigMaps, namespace, c.PrePull, k8s.Set("/data", data))
	}
	return readable, err
}

func (c *Controller) createJob(job k8s.Job, owner types.UID) error {
	content, _ := json.Marshal(job) // Strings always encode.
	err := k8s.Create(c.ctx, c.client, k8s.ConfigMaps, c.client.Namespace, corev1.ConfigMap{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{
			Name:            k8s.JobName(c.PrePull, job.ID),
			Labels:          map[string]string{k8s.PrePullLabel: c.PrePull},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: c.PrePull, UID: owner}},
		},
		Immutable: new(true),
		Data:      map[string]string{k8s.JobKey: string(content)},
	})
	if apierrors.IsAlreadyExists(err) { // The view has yet to show it.
		return nil
	}
	return err
}

// maxJobsSize keeps the jobs for agents that take no turns within what a ConfigMap holds.
const maxJobsSize = 900 << 10

// ownData has jobs only while some agent takes no turns, since every agent hears of each change.
func ownData(jobs []waves.Job, nodes []waves.Node) map[string]string {
	data := map[string]string{k8s.WavesKey: "true"}
	if !slices.ContainsFunc(nodes, func(n waves.Node) bool { return n.Lease != nil && !n.Lease.Report.TakesTurns }) {
		return data
	}
	fitting := []json.RawMessage{}
	size := 0
	for _, job := range jobs {
		content, _ := json.Marshal(job.Job) // Strings always encode.
		// Such an agent cannot tell which nodes a workload's job is for.
		if job.Pod == nil && size+len(content) <= maxJobsSize {
			fitting = append(fitting, content)
			size += len(content)
		}
	}
	content, _ := json.Marshal(fitting)
	data[k8s.JobsKey] = string(content)
	return data
}
