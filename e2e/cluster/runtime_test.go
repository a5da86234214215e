//go:build e2e

package cluster

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// This file sorts last, so that no pod has to start on a runtime that has just been restarted.

func TestAgentSaysWhenTheRuntimeIgnoresIt(t *testing.T) {
	config, err := os.ReadFile(node1.configDir() + "/config.toml")
	require.NoError(t, err)
	configure := func(content string) {
		require.NoError(t, os.WriteFile(node1.configDir()+"/config.toml", []byte(content), 0o600))
		run(t, "./cluster.sh", "restart", node1.name(), "containerd")
		eventually(t, "Server:", node1.command("ctr", "version")...)
	}
	t.Cleanup(func() { configure(string(config)) })
	install(newNamespace(t, "ignored"), "nodeAgent: {enabled: true}")
	node1.awaitAgent(t, "Proven")

	configure(strings.Replace(string(config), "config_path =", "# config_path =", 1))
	node1.awaitAgent(t, "MirrorNotUsed")
	namespace{t, "default"}.awaitEvent("node1", "MirrorNotUsed", "config_path")
	eventually(t, "set config_path to exactly", "kubectl", "get", "nodemirror", node1.name(), "-o", "wide")
}
