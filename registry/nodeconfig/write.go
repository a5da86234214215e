package nodeconfig

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/larder/larder/internal/text"
)

// Write puts the plan's files under dir, and removes those that an earlier plan
// left for upstreams that are gone. Unless force is set, a file that someone
// else wrote stops it before anything has changed.
func (p Plan) Write(dir string, force bool) (written, removed []string, err error) {
	contents := make([][]byte, len(p.Files))
	for i, file := range p.Files {
		contents[i], err = p.contentFor(filepath.Join(dir, file.Path), file, force)
		if err != nil {
			return nil, nil, err
		}
	}
	for i, file := range p.Files {
		path := filepath.Join(dir, file.Path)
		if err := writeFile(path, contents[i]); err != nil {
			return written, nil, err
		}
		written = append(written, path)
	}
	removed, err = p.removeLeftovers(dir, written)
	return written, removed, err
}

func writeFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// containerd reads on every pull, so it must never see half a file.
	return renameio.WriteFile(path, content, 0o644)
}

func (p Plan) contentFor(path string, file File, force bool) ([]byte, error) {
	existing, err := text.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	case p.merge != nil:
		merged, err := p.merge(existing)
		if err != nil {
			return nil, fmt.Errorf("%s cannot be read, and was left alone: %w", path, err)
		}
		return merged, nil
	case !force && !p.ours(existing):
		return nil, fmt.Errorf("%s was not written by Larder, so nothing was changed: "+
			"merge it by hand, or replace it with --force", path)
	}
	return []byte(file.Content), nil
}

func (p Plan) ours(content []byte) bool {
	return bytes.HasPrefix(content, []byte(strings.TrimSpace(cmp.Or(p.mark, marker))))
}

func (p Plan) removeLeftovers(dir string, keep []string) (removed []string, err error) {
	if p.owned == "" {
		return nil, nil
	}
	names, err := fs.Glob(os.DirFS(dir), p.owned)
	for _, name := range names {
		path := filepath.Join(dir, name)
		if content, _ := text.ReadFile(path); !p.ours(content) || slices.Contains(keep, path) {
			continue
		}
		if err := removeOrRestore(path); err != nil {
			return removed, err
		}
		// Even an empty folder would shadow _default. One with other files stays.
		_ = os.Remove(filepath.Dir(path))
		removed = append(removed, path)
	}
	return removed, err
}
