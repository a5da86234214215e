// Package cluster tests the image and the chart on a real Kubernetes. Run it with make e2e-cluster.
package cluster
