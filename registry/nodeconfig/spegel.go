package nodeconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/larder/larder/registry/oci"
)

// Spegel is the peer-to-peer cache that a node asks before the mirror.
type Spegel struct {
	// Address is the HOST:PORT at which a node reaches it. It is empty if there is no Spegel.
	Address string
	// Authorization is the header that it demands, if any.
	Authorization string
	// Down leaves it out of the files, which still take the place of its own.
	Down bool
	// Embedded stands in place of an address for the Spegel that is part of k3s and RKE2.
	Embedded bool
}

// checkFor refuses what a runtime's files cannot say.
func (s Spegel) checkFor(f format) error {
	switch {
	case s.Address != "" && f.embedsSpegel:
		return errors.New("for k3s and RKE2, use --embedded-mirror in place of --spegel")
	case s.Address != "" && !f.takesSpegel:
		return errors.New("--spegel needs --runtime containerd, nodeadm or kind")
	case s.Address != "" && s.URL() == "":
		return fmt.Errorf("--spegel must be HOST:PORT, such as 127.0.0.1:30020, not %q", s.Address)
	case s.Embedded && !f.embedsSpegel:
		return errors.New("--embedded-mirror needs --runtime k3s or rke2")
	}
	return nil
}

func (s Spegel) notes() []string {
	switch {
	case s.Embedded:
		return []string{"The embedded mirror shares private images among all nodes, and has no filter for them."}
	case s.Address != "":
		return []string{
			"Set spegel.containerdMirrorAdd to false in Spegel's chart, or Spegel removes these files when it starts.",
			"Spegel gives a node's private images to any pod. List their repositories in its spegel.registryFilters.",
		}
	}
	return nil
}

// URL is where the node's Spegel serves the pull API. It is empty if Address is not valid.
func (s Spegel) URL() string {
	host, port, err := net.SplitHostPort(s.Address)
	if err != nil {
		return ""
	}
	address := net.JoinHostPort(host, port)
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || !oci.ValidHost(address) {
		return ""
	}
	return "http://" + address
}

// hostTable is Spegel's part of a hosts.toml. It lacks "resolve", so that tags come from the mirror, fresh.
func (s Spegel) hostTable() string {
	if s.Address == "" || s.Down {
		return ""
	}
	name := "host." + quote(s.URL())
	table := fmt.Sprintf("[%s]\n  capabilities = [\"pull\"]\n  dial_timeout = \"200ms\"\n", name)
	if s.Authorization != "" {
		table += fmt.Sprintf("[%s.header]\n  Authorization = %s\n", name, quote(s.Authorization))
	}
	return table
}

var hostTableStart = regexp.MustCompile(`(?m)^\s*\[host\.["']([^"']+)["']\]`)

// spegelsPart returns what Spegel has written of a hosts.toml, or nil unless the file names Spegel
// first and otherwise only the mirror. Spegel marks no file, so its port has to tell.
func (p Plan) spegelsPart(content []byte) []byte {
	_, port, err := net.SplitHostPort(p.spegel.Address)
	tables := hostTableStart.FindAllSubmatchIndex(content, -1)
	if err != nil || len(tables) == 0 || p.ours(content) {
		return nil
	}
	urlOf := func(table []int) string { return strings.TrimSuffix(string(content[table[2]:table[3]]), "/") }
	switch {
	case !strings.HasSuffix(urlOf(tables[0]), ":"+port):
		return nil
	case len(tables) == 1:
		return content
	case len(tables) == 2 && urlOf(tables[1]) == p.mirror:
		return bytes.TrimSpace(content[:tables[1][0]])
	}
	return nil
}

// spegelsCopy keeps Spegel's file for one registry while the plan's stands in its place.
const spegelsCopy = ".spegel-hosts.toml"

// keepSpegelsCopy is called before a file with the present content is replaced.
func (p Plan) keepSpegelsCopy(path string, present []byte) error {
	part := p.spegelsPart(present)
	if part == nil {
		return nil
	}
	return writeFile(filepath.Join(filepath.Dir(path), spegelsCopy), part)
}

// removeOrRestore removes one of the plan's files, and puts back the one of Spegel's that it had replaced.
func removeOrRestore(path string) error {
	if filepath.Base(path) == hostsFile {
		err := os.Rename(filepath.Join(filepath.Dir(path), spegelsCopy), path)
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.Remove(path)
}

var authorizationSetting = regexp.MustCompile(`(?m)^Authorization = '(.+)'$`)

// SpegelAuthorization returns the header that Spegel has put into its own files in containerd's folder, if any.
func SpegelAuthorization(dir, address string) string {
	reader := Plan{spegel: Spegel{Address: address}}
	names, _ := fs.Glob(os.DirFS(dir), "*/*"+hostsFile) // The pattern is valid, and takes in the copies.
	for _, name := range names {
		content, _ := os.ReadFile(filepath.Join(dir, name)) // What cannot be read is not Spegel's.
		if match := authorizationSetting.FindSubmatch(reader.spegelsPart(content)); match != nil {
			return string(match[1])
		}
	}
	return ""
}
