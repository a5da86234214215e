//go:build e2e

package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// This file sorts last, so that no pod has to start on a runtime that has just been restarted.

func TestAgentSaysWhenTheRuntimeIgnoresIt(t *testing.T) {
	config, err := os.ReadFile(bed + "/containerd.toml")
	require.NoError(t, err)
	configure := func(content string) {
		require.NoError(t, os.WriteFile(bed+"/containerd.toml", []byte(content), 0o600))
		run(t, "./cluster.sh", "restart", "containerd")
		eventually(t, "Server:", "ctr", "version")
	}
	t.Cleanup(func() { configure(string(config)) })
	values := fmt.Sprintf("nodeAgent: {enabled: true, hostsDir: %s, socket: %s}",
		hostsDir, os.Getenv("CONTAINERD_ADDRESS"))
	install(newNamespace(t, "ignored"), values)
	awaitAgent(t, "Proven")

	// The agent proves again when the mirror comes back.
	mirror := mirrorPID(t)
	run(t, "kill", "-STOP", mirror)
	configure(strings.Replace(string(config), "config_path =", "# config_path =", 1))
	awaitAgent(t, "MirrorDown")
	run(t, "kill", "-CONT", mirror)
	awaitAgent(t, "MirrorNotUsed")
	t.Log(namespace{t, "default"}.awaitEvent("node1", "MirrorNotUsed", "config_path"))
}
