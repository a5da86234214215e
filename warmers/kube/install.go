package kube

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/larder/larder/warmers/kube/internal/assess"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

// installViews show Larder's own objects. They are nil unless the install has a name and the cluster's scope.
type installViews struct {
	mirror, agents *k8s.View[ownWorkload]
	agentPods      *k8s.View[assess.AgentPod]
	nodeReports    *k8s.View[k8s.NodeReport]
}

type ownWorkload struct {
	workload     *workload
	scaledToZero bool
}

func (c *Controller) agentsName() string { return c.Install + "-agent" }

func (c *Controller) watchInstall() {
	own := c.client.Namespace
	pods := k8s.Query{Resource: k8s.Pods, Namespace: own, Labels: "app.kubernetes.io/component=agent"}
	c.views.install = installViews{
		mirror:      watch(c, k8s.Query{Resource: apps("statefulsets"), Namespace: own, Name: c.Install}, ownWorkloadOf),
		agents:      watch(c, k8s.Query{Resource: k8s.DaemonSets, Namespace: own, Name: c.agentsName()}, ownWorkloadOf),
		agentPods:   addView(c, pods, c.agentPodOf, c.reportSoon),
		nodeReports: addView(c, k8s.Query{Resource: k8s.NodeMirrors}, k8s.NodeReportOf, c.reportSoon),
	}
	c.running.GoRestarting(c.ctx, c.publishCoverage)
	c.running.GoRestarting(c.ctx, c.publishNodes)
	if c.Admission {
		c.running.GoRestarting(c.ctx, c.probeWebhook)
	}
}

func ownWorkloadOf(object *unstructured.Unstructured) ownWorkload {
	replicas, stated, _ := unstructured.NestedInt64(object.Object, "spec", "replicas")
	return ownWorkload{workload: workloadOf(object), scaledToZero: stated && replicas == 0}
}

// agentPodOf gives no node for a pod that is not one of the agents, or has yet to be scheduled.
func (c *Controller) agentPodOf(object *unstructured.Unstructured) assess.AgentPod {
	if owner := metav1.GetControllerOfNoCopy(object); owner == nil || owner.Name != c.agentsName() {
		return assess.AgentPod{}
	}
	pod, _ := k8s.Decode[corev1.Pod](object) // The API server has validated it.
	agent := assess.AgentPod{Name: pod.Name, Node: pod.Spec.NodeName, Trouble: string(pod.Status.Phase)}
	for _, container := range pod.Status.ContainerStatuses {
		agent.Running = container.State.Running != nil
		if waiting := container.State.Waiting; waiting != nil {
			agent.Trouble = waiting.Reason
		}
	}
	return agent
}

func (c *Controller) scaledToZero() bool {
	view := c.views.install.mirror
	return view != nil && view.Get(c.client.Namespace+"/"+c.Install).scaledToZero
}
