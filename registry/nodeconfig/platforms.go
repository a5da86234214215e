package nodeconfig

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"path"
	"strings"

	"github.com/larder/larder/registry/oci"
)

// The platforms set their nodes up themselves, so their plans are input for them and have no Dir.

func encoded(content string) string { return quote(base64.StdEncoding.EncodeToString([]byte(content))) }

func openShift(t target) (Plan, error) {
	if t.CatchAll {
		return Plan{}, errors.New("OpenShift cannot send every registry to one mirror")
	}
	var out strings.Builder
	out.WriteString(marker)
	for _, by := range []string{"Digest", "Tag"} {
		fmt.Fprintf(&out, "---\napiVersion: config.openshift.io/v1\nkind: Image%sMirrorSet\n"+
			"metadata:\n  name: larder\nspec:\n  image%[1]sMirrors:\n", by)
		for _, host := range t.hosts {
			fmt.Fprintf(&out, "    - source: %s\n      mirrors: [%s]\n"+
				"      mirrorSourcePolicy: AllowContactingSource\n",
				quote(host), quote(t.url.Host+"/"+oci.PathPrefix(host)))
			// The longest source decides. OpenShift drops one whose only mirror is itself, hence the second
			// spelling of the origin.
			if host == "quay.io" {
				out.WriteString("    - source: quay.io/openshift-release-dev\n" +
					"      mirrors: [quay.io/openshift-release-dev, \"quay.io:443/openshift-release-dev\"]\n")
			}
		}
	}

	p := Plan{Notes: []string{"Apply mirrors.yaml with oc apply. The Machine Config Operator then updates every node."}}
	patch := ""
	if t.url.Scheme == "http" {
		patch = fmt.Sprintf(`{"spec": {"registrySources": {"insecureRegistries": [%s]}}}`, quote(t.url.Host))
	} else if t.CA != "" {
		fmt.Fprintf(&out, "---\napiVersion: v1\nkind: ConfigMap\n"+
			"metadata:\n  name: larder-ca\n  namespace: openshift-config\ndata:\n  %s: %s\n",
			quote(strings.Replace(t.url.Host, ":", "..", 1)), quote(t.CA))
		patch = `{"spec": {"additionalTrustedCA": {"name": "larder-ca"}}}`
	}

	p.Files = []File{{Path: "mirrors.yaml", Content: out.String()}}
	if patch != "" {
		p.Files = append(p.Files, File{Path: "image-patch.yaml", Content: marker + patch + "\n"})
		p.Notes = append(p.Notes,
			"The mirror does nothing without: "+
				"oc patch image.config.openshift.io/cluster --type merge --patch-file image-patch.yaml",
			"That replaces any insecureRegistries or additionalTrustedCA that the cluster has: merge those in first.")
	}
	return p, nil
}

// nodeadm has no setting for mirrors, but runs containerd on a folder that cloud-init can fill first.
func nodeadm(t target) (Plan, error) {
	hosts, err := containerd(t)
	var out strings.Builder
	out.WriteString("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"larder\"\n\n" +
		"--larder\nContent-Type: text/cloud-config\n\n#cloud-config\nwrite_files:\n")
	for _, file := range hosts.Files {
		fmt.Fprintf(&out, "  - path: %s\n    content: %s\n", quote(path.Join(hosts.Dir, file.Path)), quote(file.Content))
	}
	out.WriteString("\n--larder--\n")
	p := Plan{Files: []File{{Path: "user-data.mime", Content: out.String()}}, Notes: []string{
		"Use this as the launch template's user data, or add its part to yours. " +
			"Karpenter and managed node groups add the NodeConfig.",
		"Keep discard_unpacked_layers on, as it is by default: " +
			"otherwise containerd 2.1 and later ignore nodeadm's list of folders.",
	}}
	if out.Len() > 16<<10 {
		p.Notes = append(p.Notes, "This is more than EC2's 16 KiB of user data: leave out some upstreams with --except.")
	}
	return p, err
}

func bottlerocket(t target) (Plan, error) {
	var out strings.Builder
	out.WriteString(marker)
	for _, host := range t.mirrorKeys() {
		fmt.Fprintf(&out, "\n[[settings.container-registry.mirrors]]\nregistry = %s\nendpoint = [%s]\n",
			quote(host), quote(t.url.String()))
	}
	if t.CA != "" {
		fmt.Fprintf(&out, "\n[settings.pki.larder]\ndata = %s\ntrusted = true\n", encoded(t.CA))
	}
	return Plan{
		Files: []File{{Path: "user-data.toml", Content: out.String()}},
		Notes: []string{"Add this to the node's user data."},
	}, nil
}

func talos(t target) (Plan, error) {
	var out strings.Builder
	out.WriteString(marker + "machine:\n  registries:\n    mirrors:\n")
	for _, host := range t.mirrorKeys() {
		fmt.Fprintf(&out, "      %s:\n        endpoints: [%s]\n", quote(host), quote(t.url.String()))
	}
	if t.CA != "" {
		fmt.Fprintf(&out, "    config:\n      %s:\n        tls:\n          ca: %s\n", quote(t.url.Host), encoded(t.CA))
	}
	return Plan{Files: []File{{Path: "patch.yaml", Content: out.String()}}, Notes: []string{
		"Apply it with: talosctl patch machineconfig --patch @patch.yaml",
		"Talos boots from ghcr.io and registry.k8s.io. If the mirror runs in this cluster, leave them out with --except.",
	}}, nil
}

func kind(t target) (Plan, error) {
	hosts, err := containerd(t)
	p := Plan{Notes: []string{"Write these with --dir, and in that folder run: kind create cluster --config kind.yaml"}}
	p.Files = []File{{Path: "kind.yaml", Content: fmt.Sprintf(`%skind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
containerdConfigPatches:
  - |-
    [plugins."io.containerd.grpc.v1.cri".registry]
      config_path = %s
nodes:
  - role: control-plane
    extraMounts:
      - {hostPath: ./certs.d, containerPath: %[2]s}
`, marker, quote(hosts.Dir))}}
	for _, file := range hosts.Files {
		p.Files = append(p.Files, File{Path: "certs.d/" + file.Path, Content: file.Content})
	}
	if ip := net.ParseIP(t.url.Hostname()); ip.IsLoopback() || t.url.Hostname() == "localhost" {
		p.Notes = append(p.Notes,
			"A kind node is a container, whose loopback is its own: give --mirror an address that it can reach.")
	}
	return p, err
}
