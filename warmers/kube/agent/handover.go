package agent

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
)

// lockFolder waits until no other agent looks after the folder, since in an upgrade two run side by side.
func (a *Agent) lockFolder(ctx context.Context) (release func()) {
	_ = os.MkdirAll(a.Dir, 0o755) // A folder that cannot be written shows as the node's state.
	lock := flock.New(a.Dir, flock.SetFlag(os.O_RDONLY))
	if locked, err := lock.TryLock(); err == nil && !locked {
		a.Log.Info("waiting for the previous agent to stop")
		_, _ = lock.TryLockContext(ctx, a.every.poll/4)
	}
	return func() { _ = lock.Unlock() }
}

// Prepare is what must succeed before the previous agent is stopped. It refuses
// to exchange a mirror that answers for one that does not, and then takes over the files.
func (a *Agent) Prepare(ctx context.Context) error {
	present, next := a.mirrorInFiles(), a.Hosts.Mirror
	if present != "" && next != "" && next != present {
		if err := a.probeAny(ctx, next, probesAfterMiss); err != nil && a.probe(ctx, present) == nil {
			return fmt.Errorf("--mirror does not answer, while the node's present mirror %s does: %w", present, err)
		}
	}
	return a.adoptFromRunningAgent(ctx)
}

// handOver leaves the files to the next agent, or removes them if none will come.
func (a *Agent) handOver(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), a.every.handOver)
	defer cancel()
	if a.DaemonSet != "" && a.hasSuccessor(ctx) {
		a.Log.Info("the hosts files stay for the next agent")
		return a.changeOwner(a.Hosts.Agent, a.install)
	}
	a.Log.Info("the hosts files are removed, since no agent will follow")
	return a.removeHosts()
}

// watchAccount follows the agent's service account for hasSuccessor, and so outlasts ctx.
func (a *Agent) watchAccount(ctx context.Context) (stop func()) {
	ctx, stop = context.WithCancel(context.WithoutCancel(ctx))
	if a.DaemonSet != "" {
		query := k8s.Query{Resource: k8s.ServiceAccounts, Namespace: a.client.Namespace, Name: a.DaemonSet}
		a.account = k8s.Watch(ctx, a.client, query, (*unstructured.Unstructured).GetName, func() {})
	}
	return stop
}

// hasSuccessor reports whether the DaemonSet will start another agent on this node. In doubt, it will.
func (a *Agent) hasSuccessor(ctx context.Context) bool {
	set, err := k8s.Get[struct {
		Metadata metav1.ObjectMeta
		Spec     struct{ Template corev1.PodTemplateSpec }
	}](ctx, a.client, k8s.DaemonSets, a.client.Namespace, a.DaemonSet)
	switch {
	case apierrors.IsNotFound(err), set.Metadata.DeletionTimestamp != nil:
		return false
	case apierrors.IsUnauthorized(err), apierrors.IsForbidden(err):
		// An uninstall takes the agent's rights away, but so do a rollback and a forced deletion of its pod.
		// Only an uninstall goes on to delete the account, which a watch that is already open still sees.
		return !pause.Until(ctx, a.every.poll/4, func() bool { return len(a.account.Items()) == 0 })
	case err != nil:
		return true
	}

	// A namespace that is being deleted loses its pods first.
	namespace, _ := k8s.Get[corev1.Namespace](ctx, a.client, k8s.Namespaces, "", a.client.Namespace)
	if namespace.DeletionTimestamp != nil {
		return false
	}
	next := set.Spec.Template.Spec
	n, known := a.thisNode()
	return a.keepsFolder(next) && (!known || placement.OfDaemonSet(next).Fits(n.placement))
}

// keepsFolder reports whether a pod has this agent's folder. If it has another, it will never see these files.
func (a *Agent) keepsFolder(pod corev1.PodSpec) bool {
	for _, container := range pod.Containers {
		isOurs := func(m corev1.VolumeMount) bool {
			return strings.HasPrefix(a.Dir+"/", filepath.Clean(m.MountPath)+"/")
		}
		if slices.ContainsFunc(container.VolumeMounts, isOurs) {
			return true
		}
	}
	return false
}
