package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/cmd/larder/internal/server"
	"github.com/larder/larder/internal/setting"
)

// TestMain puts this test binary on the PATH under both of its names.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"larder": mainInTest, pluginFile: mainInTest})
}

// mainInTest keeps the commands away from a server that this machine may be running.
func mainInTest() {
	localAddress = os.Getenv("TEST_LOCAL_ADDRESS")
	main()
}

func TestMessagesNameOnlyValuesThatTheChartHas(t *testing.T) {
	values := chartValues(t)
	for _, flag := range settingNames(newServe()) {
		values = append(values, "config."+flag)
	}
	args := readFile(t, projectRoot+"deploy/helm/larder/templates/statefulset.yaml")
	for _, flag := range settingNames(newServe()) {
		value := setting.ChartValue(flag)
		require.Contains(t, values, value)
		if !strings.HasPrefix(value, "config.") {
			require.Contains(t, args, "--"+flag, "the chart does not set it from %s", value)
		}
	}
}

// A key that the chart let through and the server refused would stop the mirror at an upgrade.
func TestChartKnowsExactlyTheServersKeys(t *testing.T) {
	content, err := os.ReadFile("../../deploy/helm/larder/values.schema.json")
	require.NoError(t, err)
	var schema struct {
		Properties struct {
			Config struct{ PropertyNames struct{ Enum []string } }
		}
	}
	require.NoError(t, json.Unmarshal(content, &schema))
	keys := append(settingNames(newServe()), server.SectionNames...)
	require.ElementsMatch(t, keys, schema.Properties.Config.PropertyNames.Enum)
}
