package agent

import (
	"os"
	"path"
	"path/filepath"
	"regexp"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

// entries are the registries that have a folder among the hosts files, whoever wrote them.
type entries struct {
	// mirror is the URL that the agent's files name.
	mirror string
	// mirrored name the mirror, and bypassing do not.
	mirrored, bypassing []string
}

func (a *Agent) readHosts(registry string) []byte {
	content, _ := os.ReadFile(filepath.Join(a.Dir, registry, "hosts.toml")) // A missing file names no mirror.
	return content
}

func (a *Agent) readEntries(mirror string) entries {
	e := entries{mirror: mirror}
	// Only a line that begins so counts, and not one that is commented out.
	address := regexp.QuoteMeta(path.Base(mirror))
	setting := regexp.MustCompile(`(?m)^\s*(\[host\.|server\s*=\s*)["'](https?://)?` + address + `["'/]`)
	folders, _ := os.ReadDir(a.Dir) // It has just been written to.
	for _, folder := range folders {
		registry := folder.Name()
		namesMirror := setting.Match(a.readHosts(registry))
		switch {
		case registry == oci.ProbeHost || registry == spegelsBackup || !folder.IsDir():
		case registry == "_default" && namesMirror:
			e.mirrored = append(e.mirrored, k8s.AnyRegistry)
		case namesMirror:
			e.mirrored = append(e.mirrored, registry)
		default:
			e.bypassing = append(e.bypassing, registry)
		}
	}
	return e
}

var serverSetting = regexp.MustCompile(`(?m)^server = "(.+)"$`)

// mirrorInFiles returns the URL that an earlier agent has left on the node, if any.
func (a *Agent) mirrorInFiles() string {
	if match := serverSetting.FindSubmatch(a.readHosts(oci.ProbeHost)); match != nil {
		return string(match[1])
	}
	return ""
}
