// Package formats reads what larder hosts writes with each platform's own types. It is
// a module apart, so that Larder does not depend on them.
package formats

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http/httptest"
	"net/mail"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	openshift "github.com/openshift/api/config/v1"
	"github.com/pelletier/go-toml/v2"
	talos "github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/stretchr/testify/require"
	yamlv3 "gopkg.in/yaml.v3"
	corev1 "k8s.io/api/core/v1"
	kind "sigs.k8s.io/kind/pkg/apis/config/v1alpha4"
	"sigs.k8s.io/yaml"
)

const mirror = "https://mirror.test:5000"

// hosts returns the files for quay.io and a.test:5000, and the CA that they are to carry.
func hosts(t *testing.T, runtime string, args ...string) (files map[string]string, ca string) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	ca = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	path := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(path, []byte(ca), 0o600))
	if args == nil {
		args = []string{"--mirror", mirror, "--mirror-ca", path}
	}
	out, err := exec.CommandContext(t.Context(), "larder", append([]string{
		"hosts", "-o", "json", "--runtime", runtime, "--no-built-in-upstreams",
		"--upstream", "quay.io,a.test:5000,boot.test", "--except", "boot.*",
	}, args...)...).Output()
	require.NoError(t, err)
	require.NotContains(t, string(out), "boot.test")
	var plan struct {
		Files []struct{ Path, Content string }
	}
	require.NoError(t, json.Unmarshal(out, &plan))
	files = map[string]string{}
	for _, file := range plan.Files {
		files[file.Path] = file.Content
	}
	return files, ca
}

func requireHostsFile(t *testing.T, content string) {
	var file struct {
		Host map[string]struct{ CA string }
	}
	require.NoError(t, toml.Unmarshal([]byte(content), &file))
	require.Equal(t, "larder-ca.pem", file.Host[mirror].CA)
}

func TestKind(t *testing.T) {
	files, ca := hosts(t, "kind")
	var cluster kind.Cluster
	require.NoError(t, yaml.UnmarshalStrict([]byte(files["kind.yaml"]), &cluster))
	var patch struct {
		Plugins map[string]struct{ Registry map[string]string }
	}
	require.NoError(t, toml.Unmarshal([]byte(cluster.ContainerdConfigPatches[0]), &patch))
	configPath := patch.Plugins["io.containerd.grpc.v1.cri"].Registry["config_path"]
	require.Equal(t, cluster.Nodes[0].ExtraMounts[0].ContainerPath, configPath)
	requireHostsFile(t, files["certs.d/quay.io/hosts.toml"])
	require.Contains(t, files["certs.d/quay.io/larder-ca.pem"], ca)
}

func TestOpenShift(t *testing.T) {
	files, ca := hosts(t, "openshift")
	documents := strings.Split(files["mirrors.yaml"], "\n---\n")[1:]
	var byDigest openshift.ImageDigestMirrorSet
	var byTag openshift.ImageTagMirrorSet
	var trust corev1.ConfigMap
	var patch openshift.Image
	require.NoError(t, errors.Join(
		yaml.UnmarshalStrict([]byte(documents[0]), &byDigest),
		yaml.UnmarshalStrict([]byte(documents[1]), &byTag),
		yaml.UnmarshalStrict([]byte(documents[2]), &trust),
		yaml.UnmarshalStrict([]byte(files["image-patch.yaml"]), &patch),
	))
	mirrors := byDigest.Spec.ImageDigestMirrors
	require.Equal(t, openshift.ImageDigestMirrors{
		Source:             "a.test:5000",
		Mirrors:            []openshift.ImageMirror{"mirror.test:5000/a.test_5000"},
		MirrorSourcePolicy: openshift.AllowContactingSource,
	}, mirrors[0])
	require.Equal(t, "quay.io/openshift-release-dev", mirrors[2].Source)
	require.NotContains(t, fmt.Sprint(mirrors[2]), "mirror.test")
	require.Equal(t, fmt.Sprint(mirrors), fmt.Sprint(byTag.Spec.ImageTagMirrors))
	require.Equal(t, ca, trust.Data["mirror.test..5000"])
	require.Equal(t, trust.Name, patch.Spec.AdditionalTrustedCA.Name)

	files, _ = hosts(t, "openshift", "--mirror", "http://10.0.0.5:5000")
	require.NoError(t, yaml.UnmarshalStrict([]byte(files["image-patch.yaml"]), &patch))
	require.Equal(t, []string{"10.0.0.5:5000"}, patch.Spec.RegistrySources.InsecureRegistries)
}

func TestNodeadm(t *testing.T) {
	files, _ := hosts(t, "nodeadm")
	message, err := mail.ReadMessage(strings.NewReader(files["user-data.mime"]))
	require.NoError(t, err)
	_, parameters, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	require.NoError(t, err)
	part, err := multipart.NewReader(message.Body, parameters["boundary"]).NextPart()
	require.NoError(t, err)
	content, err := io.ReadAll(part)
	require.NoError(t, err)
	var config map[string][]struct{ Path, Content string }
	require.NoError(t, yaml.UnmarshalStrict(content, &config))
	last := config["write_files"][3]
	require.Equal(t, "/etc/containerd/certs.d/quay.io/hosts.toml", last.Path)
	requireHostsFile(t, last.Content)
}

func TestBottlerocket(t *testing.T) {
	type entry struct {
		Registry string
		Endpoint []string
	}
	var data struct {
		Settings struct {
			Registry struct{ Mirrors []entry } `toml:"container-registry"`
			PKI      map[string]struct {
				Data    string
				Trusted bool
			}
		}
	}
	files, ca := hosts(t, "bottlerocket")
	require.NoError(t, toml.NewDecoder(strings.NewReader(files["user-data.toml"])).DisallowUnknownFields().Decode(&data))
	want := []entry{{"a.test:5000", []string{mirror}}, {"quay.io", []string{mirror}}}
	require.Equal(t, want, data.Settings.Registry.Mirrors)
	require.Equal(t, base64.StdEncoding.EncodeToString([]byte(ca)), data.Settings.PKI["larder"].Data)
}

func TestTalos(t *testing.T) {
	files, ca := hosts(t, "talos")
	var config talos.Config
	require.NoError(t, yamlv3.Unmarshal([]byte(files["patch.yaml"]), &config))
	registries := config.MachineConfig.MachineRegistries
	require.Len(t, registries.RegistryMirrors, 2)
	require.Equal(t, []string{mirror}, registries.RegistryMirrors["a.test:5000"].MirrorEndpoints)
	require.Equal(t, ca, string(registries.RegistryConfig["mirror.test:5000"].RegistryTLS.TLSCA))
}
