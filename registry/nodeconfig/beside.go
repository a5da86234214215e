package nodeconfig

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/registry/oci"
)

// WriteBeside writes a containerd plan among other tools' files. It returns the hosts that it
// has left to those tools, and whether that is every host. It changes only what differs, so it
// can be called often. A plan with Spegel takes the place of Spegel's files, which come back when it is removed.
func (p Plan) WriteBeside(dir string) (skipped []string, all bool, err error) {
	// A host's folder would hide another tool's _default folder.
	theirDefault := p.theirs(filepath.Join(dir, "_default"))
	var keep []string
	all = true
	for _, file := range p.Files {
		host := path.Dir(file.Path)
		name := filepath.Join(dir, file.Path)
		if host != oci.ProbeHost && (theirDefault || p.theirs(filepath.Dir(name))) {
			skipped = append(skipped, host)
			continue
		}
		keep = append(keep, name)
		all = all && host == oci.ProbeHost
		if err := p.update(name, file.Content); err != nil {
			return nil, false, err
		}
	}
	_, err = p.removeLeftovers(dir, keep)
	return slices.Compact(skipped), all, err
}

func (p Plan) update(path, content string) error {
	present, _ := os.ReadFile(path) // One that is missing differs.
	if string(present) == content {
		return nil
	}
	if err := p.keepSpegelsCopy(path, present); err != nil {
		return err
	}
	return writeFile(path, []byte(content))
}

// theirs reports whether a host's folder has a file that this plan did not write. Certificates
// alone count too, since containerd stops reading them once there is a hosts.toml.
func (p Plan) theirs(folder string) bool {
	files, _ := os.ReadDir(folder)
	return slices.ContainsFunc(files, func(file fs.DirEntry) bool {
		content, _ := text.ReadFile(filepath.Join(folder, file.Name()))
		hidden := strings.HasPrefix(file.Name(), ".") && file.Name() != spegelsCopy
		return !hidden && !p.ours(content) && p.spegelsPart(content) == nil
	})
}

// RemoveHosts takes all that an agent has written out of containerd's folder.
func RemoveHosts(dir, agent string) error {
	_, err := Plan{owned: ownedHosts, mark: agentMarker(agent)}.removeLeftovers(dir, nil)
	return err
}
