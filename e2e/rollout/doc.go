// Package rollout runs many nodes on slow links: each is a containerd, a Spegel and an agent in a network
// namespace of its own, beside a real API server. They have no kubelet, so that 24 fit on two cores.
package rollout
