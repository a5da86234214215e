package k8stest

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
)

// PullSecret returns the document of a Secret with a login for a registry.
func PullSecret(namespace, name, host, user, password string) string {
	config := fmt.Sprintf(`{"auths": {%q: {"username": %q, "password": %q}}}`, host, user, password)
	return Secret(namespace, name, "kubernetes.io/dockerconfigjson", ".dockerconfigjson", config)
}

// Secret returns the document of a Secret with one key.
func Secret(namespace, name, secretType, key, content string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {namespace: %s, name: %s}, type: %s, data: {%s: %s}}`,
		namespace, name, secretType, key, base64.StdEncoding.EncodeToString([]byte(content)))
}

// Metrics is a meter whose gauges a test can read.
type Metrics struct {
	Meter metric.Meter

	t      testing.TB
	reader *sdkmetric.ManualReader
}

// NewMetrics returns a meter with no instruments.
func NewMetrics(t testing.TB) Metrics {
	reader := sdkmetric.NewManualReader()
	return Metrics{Meter: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)).Meter("test"), t: t, reader: reader}
}

// Gauge returns the values of a gauge by the values of its labels, which are in the order of their names.
func (m Metrics) Gauge(name string) map[string]int64 {
	var collected metricdata.ResourceMetrics
	require.NoError(m.t, m.reader.Collect(m.t.Context(), &collected))
	values := map[string]int64{}
	for _, scope := range collected.ScopeMetrics {
		for _, instrument := range scope.Metrics {
			if instrument.Name != name {
				continue
			}
			for _, point := range instrument.Data.(metricdata.Gauge[int64]).DataPoints {
				var labels []string
				for _, label := range point.Attributes.ToSlice() {
					labels = append(labels, label.Value.AsString())
				}
				values[strings.Join(labels, " ")] = point.Value
			}
		}
	}
	return values
}
