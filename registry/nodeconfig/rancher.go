package nodeconfig

import (
	"fmt"
	"path"
	"strings"
)

// rancher configures k3s or RKE2, which read the same file. Their embedded mirror is on the supervisor's port.
func rancher(name string, supervisorPort int) func(target) (Plan, error) {
	return func(t target) (Plan, error) {
		if t.Spegel.Embedded {
			return behindEmbeddedMirror(t, name, supervisorPort), nil
		}
		return Plan{
			Dir:   "/etc/rancher/" + name,
			Files: []File{{Path: "registries.yaml", Content: registriesYAML(t)}},
			Notes: []string{"Restart " + name + " to apply this."},
		}, nil
	}
}

func registriesYAML(t target) string {
	var out strings.Builder
	out.WriteString(marker + "mirrors:\n")
	for _, host := range t.mirrorKeys() {
		fmt.Fprintf(&out, "  %s:\n    endpoint:\n      - %s\n", quote(host), quote(t.url.String()))
	}
	if t.CAFile != "" {
		fmt.Fprintf(&out, "configs:\n  %s:\n    tls:\n      ca_file: %s\n", quote(t.url.Host), quote(t.CAFile))
	}
	return out.String()
}

// behindEmbeddedMirror writes containerd's files itself. Those that k3s and RKE2 make from registries.yaml let the
// embedded mirror resolve tags, which then go stale. They leave alone a registry that registries.yaml does not name.
func behindEmbeddedMirror(t target, name string, supervisorPort int) Plan {
	agentDir := "/var/lib/rancher/" + name + "/agent"
	client := agentDir + "/client-" + name + "-controller"
	embeddedTable := fmt.Sprintf("[host.\"https://127.0.0.1:%d/v2\"]\n  capabilities = [\"pull\"]\n"+
		"  ca = %s\n  client = [[%s, %s]]\n",
		supervisorPort, quote(agentDir+"/server-ca.crt"), quote(client+".crt"), quote(client+".key"))

	// The entry for "*" turns sharing on for every registry, and has the runtime write _default.
	registries := marker + "mirrors:\n  \"*\": {}\n"
	if t.CatchAll {
		registries = registriesYAML(target{Config: t.Config, url: t.url})
		t.CatchAll = false
	}

	hostsDir := strings.TrimPrefix(agentDir, "/") + "/etc/containerd/certs.d"
	p := Plan{Dir: "/", owned: path.Join(hostsDir, ownedHosts), Notes: []string{
		"Set embedded-registry: true on the servers, and restart " + name + " on every node.",
		"The paths are for the default data-dir. Releases before October 2024 remove these hosts files when they start.",
	}}
	p.Files = []File{{Path: "etc/rancher/" + name + "/registries.yaml", Content: registries}}
	for _, file := range hostsFiles(t, embeddedTable).Files {
		p.Files = append(p.Files, File{Path: path.Join(hostsDir, file.Path), Content: file.Content})
	}
	return p
}
