package nodeconfig

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/larder/larder/registry/oci"
)

// marker starts every file that may be replaced without asking.
const marker = "# Written by larder hosts. Changes are lost when it runs again.\n"

// quote makes a string that JSON, YAML and TOML all read alike.
func quote(s string) string {
	quoted, _ := json.Marshal(s) // A string always encodes.
	return string(quoted)
}

const (
	hostsFile  = "hosts.toml"
	caName     = "larder-ca.pem"
	ownedHosts = "*/*"
)

func agentMarker(agent string) string {
	return "# Kept by Larder's node agent for " + quote(agent) + ", which undoes any change.\n"
}

func containerd(t target) (Plan, error) { return hostsFiles(t, t.Spegel.hostTable()), nil }

// hostsFiles puts the given host tables before the mirror's.
func hostsFiles(t target, tablesBefore string) Plan {
	marker := marker
	if t.Agent != "" {
		marker = agentMarker(t.Agent)
	}
	mirrorTable := fmt.Sprintf("[host.%s]\n  capabilities = [\"pull\", \"resolve\"]\n  dial_timeout = \"2s\"\n",
		quote(t.url.String()))
	if t.CA != "" {
		t.CAFile = caName // containerd looks for it beside hosts.toml.
	}
	if t.CAFile != "" {
		mirrorTable += fmt.Sprintf("  ca = %s\n", quote(t.CAFile))
	}

	p := Plan{Dir: "/etc/containerd/certs.d", owned: ownedHosts, mark: marker, Notes: []string{
		"containerd reads these files only if its registry config_path names this one folder. " +
			"From 2.1 it ignores a list of folders, which is the default from 2.2.",
	}}
	p.spegel = t.Spegel
	p.mirror = t.url.String()

	// containerd takes this name of Docker Hub, which many charts use, for another registry.
	if slices.Contains(t.hosts, oci.DockerHub) {
		t.hosts = append(t.hosts, "registry-1.docker.io")
	}
	if t.CatchAll {
		t.hosts = append(t.hosts, "_default")
	}
	if t.Agent != "" {
		t.hosts = append(t.hosts, oci.ProbeHost)
	}
	for _, host := range t.hosts {
		if t.CA != "" {
			p.Files = append(p.Files, File{Path: host + "/" + caName, Content: marker + t.CA})
		}
		// With no "server" line, the origin comes after the mirror.
		first := relayTables(t.Relays[host]) + tablesBefore
		if host == oci.ProbeHost { // It has no origin to look up.
			first = "server = " + quote(t.url.String()) + "\n"
			if t.CAFile != "" {
				first += "ca = " + quote(t.CAFile) + "\n"
			}
		}
		p.Files = append(p.Files, File{Path: host + "/" + hostsFile, Content: marker + first + mirrorTable})
	}
	return p
}

func relayTables(urls []string) (tables string) {
	for _, url := range urls {
		tables += fmt.Sprintf("[host.%s]\n  capabilities = [\"pull\"]\n", quote(url))
	}
	return tables
}

// dockerContainerd is for Docker's containerd image store, which reads containerd's files from a folder of its own.
func dockerContainerd(t target) (Plan, error) {
	p, err := containerd(t)
	p.Dir = "/etc/docker/certs.d"
	p.Notes = []string{
		"Docker reads these files only with its containerd image store; for the classic one, use --runtime docker.",
		"Beside a hosts.toml, the certificates in a registry's folder are no longer read: " +
			"leave such a registry out with --except.",
	}
	return p, err
}

// containers configures CRI-O, podman and skopeo, which send no ?ns= and so
// need the upstream in the path.
func containers(t target) (Plan, error) {
	if t.CatchAll {
		return Plan{}, errors.New("registries.conf cannot send every registry to one mirror")
	}
	var out strings.Builder
	out.WriteString(marker)
	for _, host := range t.hosts {
		fmt.Fprintf(&out, "\n[[registry]]\nprefix = %s\nlocation = %[1]s\n\n[[registry.mirror]]\nlocation = %s\n",
			quote(host), quote(t.url.Host+"/"+oci.PathPrefix(host)))
		if t.url.Scheme == "http" {
			out.WriteString("insecure = true\n")
		}
	}

	p := Plan{
		Dir:   "/etc/containers/registries.conf.d",
		Files: []File{{Path: "50-larder.conf", Content: out.String()}},
		Notes: []string{"podman and skopeo read this at once; CRI-O after `systemctl reload crio`."},
	}
	if t.CAFile != "" {
		p.Notes = append(p.Notes, fmt.Sprintf("Copy %s to /etc/containers/certs.d/%s/ca.crt.", t.CAFile, t.url.Host))
	}
	return p, nil
}

func docker(t target) (Plan, error) {
	if t.CatchAll || !slices.Contains(t.hosts, oci.DockerHub) {
		return Plan{}, errors.New("a Docker daemon can mirror docker.io and nothing else")
	}
	p := Plan{Dir: "/etc/docker", Notes: []string{
		"Docker mirrors docker.io only, which must be Larder's --default-upstream. Reload dockerd to apply this.",
		"Mirrors that daemon.json lists already are kept: remove retired ones by hand.",
		"With the containerd image store, --runtime docker-containerd mirrors every upstream.",
	}}
	p.merge = func(existing []byte) ([]byte, error) { return addToDaemonJSON(existing, t) }
	if t.CAFile != "" {
		p.Notes = append(p.Notes, fmt.Sprintf("Copy %s to /etc/docker/certs.d/%s/ca.crt.", t.CAFile, t.url.Host))
	}
	content, err := p.merge(nil)
	p.Files = []File{{Path: "daemon.json", Content: string(content)}}
	return p, err
}

// addToDaemonJSON puts the mirror first, and keeps every other setting.
func addToDaemonJSON(existing []byte, t target) ([]byte, error) {
	var settings map[string]json.RawMessage
	if strings.TrimSpace(string(existing)) != "" {
		if err := json.Unmarshal(existing, &settings); err != nil {
			return nil, err
		}
	}
	if settings == nil {
		settings = map[string]json.RawMessage{}
	}

	additions := map[string]string{"registry-mirrors": t.url.String()}
	if t.url.Scheme == "http" {
		additions["insecure-registries"] = t.url.Host
	}
	for key, value := range additions {
		var list []string
		if old, ok := settings[key]; ok {
			if err := json.Unmarshal(old, &list); err != nil {
				return nil, fmt.Errorf("%s: %w", key, err)
			}
		}
		list = slices.DeleteFunc(list, func(s string) bool { return s == value })
		settings[key], _ = json.Marshal(slices.Insert(list, 0, value)) // Strings always encode.
	}
	content, err := json.MarshalIndent(settings, "", "  ")
	return append(content, '\n'), err
}
