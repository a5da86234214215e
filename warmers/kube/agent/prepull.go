package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/internal/wake"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
)

const (
	maxFailures = 5
	// An image that keeps failing is tried less and less often, since no turn holds a retry back.
	maxRetryDoublings = 4
	retryJitter       = 0.25
)

// puller brings the images of the node's jobs onto it.
type puller struct {
	agent *Agent
	pod   corev1.Pod
	// slots limits the pulls that run at once.
	slots *semaphore.Weighted
	pulls background.Group
	due   wake.Signal

	mu     sync.Mutex
	images map[k8s.JobImage]*pull
}

// pull is the state of one image.
type pull struct {
	cancel context.CancelFunc // nil unless it is running
	tried  bool
	next   time.Time
	// downloaded is when the image last came to the node.
	downloaded time.Time
	failure    string
	failures   int // in a row
}

func (a *Agent) newSlots() *semaphore.Weighted {
	return semaphore.NewWeighted(int64(a.ConcurrentPulls))
}

func (a *Agent) keepPulling(ctx context.Context) {
	p := &puller{agent: a, slots: a.newSlots(), due: wake.New()}
	defer p.pulls.Wait()
	jobs := watchJobs(ctx, a, p.due.Send)
	pause.Until(ctx, a.every.probe, func() bool {
		var err error
		p.pod, err = k8s.Get[corev1.Pod](ctx, a.client, k8s.Pods, a.client.Namespace, a.Pod)
		if err != nil {
			a.Log.Warn("pre-pulling waits, since the agent cannot read its own pod", "cause", err)
		}
		return err == nil
	})

	var sent k8s.PrePullReport
	var sentAt time.Time
	for p.due.Wait(ctx, a.every.poll) {
		n, known := a.thisNode()
		if !known || !jobs.synced() {
			continue
		}
		report := p.work(ctx, n, jobs.assignments(ctx))
		leaseIsGone := jobs.lease() == nil && time.Since(sentAt) > a.every.retryProof
		if reflect.DeepEqual(report, sent) && !leaseIsGone {
			continue
		}
		err := p.send(ctx, report)
		if err == nil {
			sent = report
			sentAt = time.Now()
		} else if ctx.Err() == nil {
			a.Log.Warn("the outcome of pre-pulling could not be reported", "cause", err)
			pause.For(ctx, a.every.probe)
		}
	}
}

// work starts the pulls that are due, ends those that no job wants, and says how each job stands.
func (p *puller) work(ctx context.Context, n node, assignments []*assignment) k8s.PrePullReport {
	report := k8s.PrePullReport{Node: p.agent.Node, Jobs: map[string]k8s.Outcome{}, TakesTurns: true}
	// The node may have been tainted after the agent came.
	_, report.Tainted = placement.Of(p.pod.Spec).Untolerated(n.placement)
	if s := p.agent.state(); s != proven {
		report.Blocked = string(s)
	}
	if p.agent.spegelUp.Load() {
		report.Spegel = p.agent.Hosts.Spegel.Address
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.images
	p.images = map[k8s.JobImage]*pull{}
	for _, a := range assignments {
		report.Jobs[a.job.ID] = k8s.Outcome{}
		if report.Tainted || !labels.ValidatedSetSelector(a.job.NodeSelector).Matches(n.placement.Labels) {
			continue
		}
		for _, image := range a.job.Images {
			if p.images[image] == nil {
				p.images[image] = cmp.Or(before[image], new(pull))
			}
			// Without the mirror, the node would go to the origin.
			if report.Blocked == "" {
				p.startIfDue(ctx, a, image)
			}
		}
		report.Jobs[a.job.ID] = p.outcomeOf(a, report.Blocked)
	}
	for image, state := range before {
		if p.images[image] == nil && state.cancel != nil {
			state.cancel()
		}
	}
	return report
}

func (p *puller) outcomeOf(a *assignment, blocked string) k8s.Outcome {
	outcome := k8s.Outcome{Selected: true, Failures: map[string]string{}}
	downloaded := false
	for _, image := range a.job.Images {
		state := p.images[image]
		failure := state.failure
		if !state.tried && state.cancel == nil && blocked != "" && blocked != k8s.Starting {
			failure = k8s.NotPulledSince(blocked)
		}
		switch {
		case failure == "" && !state.tried:
			outcome.Pending = 1 // A count would be a write for each image.
		case failure != "" && len(outcome.Failures) < maxFailures:
			outcome.Failures[image.Reference] = failure
		}
		downloaded = downloaded || state.downloaded.After(a.received)
	}

	if outcome.Pending == 0 && !a.ended {
		a.ended = true
		if downloaded && len(outcome.Failures) == 0 {
			a.took = time.Since(a.received)
		}
	}
	outcome.Took = a.took
	return outcome
}

// startIfDue is called with p.mu held.
func (p *puller) startIfDue(ctx context.Context, a *assignment, image k8s.JobImage) {
	state := p.images[image]
	if state.cancel != nil || time.Now().Before(state.next) {
		return
	}
	order := order{job: a.job, image: image, wasThere: state.tried && state.failure == ""}
	if !state.tried { // Later on, the turn's peer is another's.
		order.turn = a.turn
	}
	ctx, cancel := context.WithCancel(ctx)
	state.cancel = cancel
	p.pulls.Go(func() {
		defer cancel()
		var downloaded bool
		err := background.Catch(func() (err error) {
			downloaded, err = p.pullInSlot(ctx, a, order)
			return err
		})
		p.finish(state, downloaded, err)
	})
}

// pullInSlot waits among the job's images first, so that those of a later job need not queue behind all of them.
func (p *puller) pullInSlot(ctx context.Context, a *assignment, o order) (downloaded bool, err error) {
	for _, slots := range []*semaphore.Weighted{a.slots, p.slots} {
		if err := slots.Acquire(ctx, 1); err != nil {
			return false, err
		}
		defer slots.Release(1)
	}
	return p.agent.pull(ctx, o)
}

func (p *puller) finish(state *pull, downloaded bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !state.tried || err != nil || state.failure != "" {
		defer p.due.Send()
	}
	state.cancel = nil
	state.tried = true
	if err != nil {
		state.failure = fmt.Sprintf("%.500s", status.Convert(err).Message())
		delay := p.agent.every.retryPull << min(state.failures, maxRetryDoublings)
		state.next = time.Now().Add(wait.Jitter(delay, retryJitter))
		state.failures++
		return
	}
	state.failure = ""
	state.failures = 0
	state.next = time.Now().Add(p.agent.every.recheck)
	if downloaded {
		state.downloaded = time.Now()
	}
}

// send keeps the report on a Lease that goes with the agent's pod.
func (p *puller) send(ctx context.Context, report k8s.PrePullReport) error {
	client := p.agent.client
	err := client.Patch(ctx, k8s.Leases, client.Namespace, p.agent.Pod, k8s.SetAnnotation(k8s.ReportKey, report))
	if !apierrors.IsNotFound(err) {
		return err
	}
	content, _ := json.Marshal(report) // Strings always encode.
	return k8s.Create(ctx, client, k8s.Leases, client.Namespace, metav1.PartialObjectMetadata{
		TypeMeta: metav1.TypeMeta{APIVersion: k8s.Leases.GroupVersion().String(), Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{
			Name:            p.agent.Pod,
			Labels:          map[string]string{k8s.PrePullLabel: p.agent.PrePull},
			Annotations:     map[string]string{k8s.ReportKey: string(content)},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: p.agent.Pod, UID: p.pod.UID}},
		},
	})
}
