package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
)

const (
	pullTimeout = time.Hour
	maxFailures = 5
)

// puller brings the jobs' images onto the node.
type puller struct {
	agent *Agent
	pod   corev1.Pod
	turns chan struct{}
	pulls background.Group

	mu     sync.Mutex
	images map[k8s.JobImage]*pull
}

type pull struct {
	running, tried bool
	failure        string
	next           time.Time
}

func jobsOf(configMap *unstructured.Unstructured) (jobs []k8s.Job) {
	content, _, _ := unstructured.NestedString(configMap.Object, "data", k8s.JobsKey)
	_ = json.Unmarshal([]byte(content), &jobs) // There are none at first.
	return jobs
}

func (a *Agent) keepPulling(ctx context.Context) {
	p := &puller{agent: a, turns: make(chan struct{}, a.ConcurrentPulls), images: map[k8s.JobImage]*pull{}}
	defer p.pulls.Wait()
	query := k8s.Query{Resource: k8s.ConfigMaps, Namespace: a.client.Namespace, Name: a.PrePull}
	jobs := k8s.Watch(ctx, a.client, query, jobsOf, func() {})
	pause.Until(ctx, a.every.probe, func() bool {
		var err error
		p.pod, err = k8s.Get[corev1.Pod](ctx, a.client, k8s.Pods, a.client.Namespace, a.Pod)
		if err != nil {
			a.Log.Warn("pre-pulling waits, since the agent cannot read its own pod", "cause", err)
		}
		return err == nil
	})

	sent := ""
	for pause.For(ctx, a.every.poll) {
		n, known := a.thisNode()
		if !known || !jobs.Synced() {
			continue
		}
		report, _ := json.Marshal(p.work(ctx, n, slices.Concat(jobs.Items()...))) // Strings always encode.
		if string(report) == sent {
			continue
		}
		err := p.send(ctx, string(report))
		if err == nil {
			sent = string(report)
		} else if ctx.Err() == nil {
			a.Log.Warn("the outcome of pre-pulling could not be reported", "cause", err)
			pause.For(ctx, a.every.probe)
		}
	}
}

// work starts the pulls that are due, and says how each job stands.
func (p *puller) work(ctx context.Context, n node, jobs []k8s.Job) k8s.PrePullReport {
	p.mu.Lock()
	defer p.mu.Unlock()
	report := k8s.PrePullReport{Node: p.agent.Node, Jobs: map[string]k8s.Outcome{}}
	wanted := map[k8s.JobImage]*pull{}
	// The node may have been tainted after the agent came.
	_, repelled := placement.Of(p.pod.Spec).Untolerated(n.placement)
	for _, job := range jobs {
		selected := !repelled && labels.SelectorFromValidatedSet(job.NodeSelector).Matches(n.placement.Labels)
		outcome := k8s.Outcome{Selected: selected, Failures: map[string]string{}}
		for _, image := range job.Images {
			if !outcome.Selected {
				break
			}
			state := cmp.Or(wanted[image], p.images[image], new(pull))
			wanted[image] = state
			failure := p.start(ctx, job, image, state)
			switch {
			case failure != "" && len(outcome.Failures) < maxFailures:
				outcome.Failures[image.Reference] = failure
			case !state.tried:
				outcome.Pending = 1 // A count would be a write for each image.
			}
		}
		report.Jobs[job.ID] = outcome
	}
	p.images = wanted
	return report
}

// start waits for the proof: without the mirror, every node would go to the origin at once.
func (p *puller) start(ctx context.Context, job k8s.Job, image k8s.JobImage, state *pull) (failure string) {
	if s := p.agent.state(); s != proven {
		if !state.tried && s != starting {
			return fmt.Sprintf("it was not pulled, since this node does not pull through the mirror (%s)", s)
		}
		return state.failure
	}
	if !state.running && time.Now().After(state.next) {
		state.running = true
		mayBeThere := state.tried && state.failure == ""
		p.pulls.Go(func() {
			err := background.Catch(func() error { return p.pull(ctx, job, image, mayBeThere) })
			p.mu.Lock()
			defer p.mu.Unlock()
			*state = pull{tried: true, next: time.Now().Add(p.agent.every.recheck)}
			if err != nil {
				state.failure = fmt.Sprintf("%.500s", status.Convert(err).Message())
				state.next = time.Now().Add(p.agent.every.retryPull)
			}
		})
	}
	return state.failure
}

func (p *puller) pull(ctx context.Context, job k8s.Job, image k8s.JobImage, mayBeThere bool) error {
	p.turns <- struct{}{}
	defer func() { <-p.turns }()
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	spec := &cri.ImageSpec{Image: image.Reference}
	if mayBeThere {
		found, err := p.agent.runtime.ImageStatus(ctx, &cri.ImageStatusRequest{Image: spec})
		if err != nil || found.GetImage() != nil {
			return err
		}
	}
	if !image.Private {
		_, err := p.agent.runtime.PullImage(ctx, &cri.PullImageRequest{Image: spec})
		return err
	}
	ref, _ := oci.ParseReference(image.Reference) // The runtime refuses a malformed one.
	keyring, err := p.agent.client.Keyring(ctx, job.Namespace, job.PullSecrets)
	err = cmp.Or(err, errors.New("no pull secret of the list is for this image"))
	for _, login := range keyring(ref.Repo) {
		auth := &cri.AuthConfig{Username: login.Username, Password: login.Password}
		_, err = p.agent.runtime.PullImage(ctx, &cri.PullImageRequest{Image: spec, Auth: auth})
		if err == nil {
			break
		}
	}
	return err
}

// send keeps the report on a Lease that goes with the agent's pod.
func (p *puller) send(ctx context.Context, report string) error {
	client := p.agent.client
	annotations := map[string]string{k8s.ReportKey: report}
	err := client.Patch(ctx, k8s.Leases, client.Namespace, p.agent.Pod, k8s.Set("/metadata/annotations", annotations))
	if !apierrors.IsNotFound(err) {
		return err
	}
	return k8s.Create(ctx, client, k8s.Leases, client.Namespace, metav1.PartialObjectMetadata{
		TypeMeta: metav1.TypeMeta{APIVersion: k8s.Leases.GroupVersion().String(), Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{
			Name:            p.agent.Pod,
			Labels:          map[string]string{k8s.PrePullLabel: p.agent.PrePull},
			Annotations:     annotations,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: p.agent.Pod, UID: p.pod.UID}},
		},
	})
}
