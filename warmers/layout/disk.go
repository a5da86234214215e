package layout

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/larder/larder/registry/oci"
)

// Pack streams the layout in a folder or a tar file, whatever order that is in.
func Pack(w io.Writer, source string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // Only read.
	open := func(name string) (io.ReadCloser, int64, error) { return openFile(filepath.Join(source, name)) }
	info, err := file.Stat()
	if err != nil || !info.IsDir() {
		open, err = members(file)
		if err != nil {
			return fmt.Errorf("%s is not a folder or a whole, uncompressed tar: %w", source, err)
		}
	}
	indexFile, _, err := open(v1.ImageIndexFile)
	if err != nil {
		return fmt.Errorf("%s is not an OCI layout: index.json: %w", source, err)
	}
	index, err := readIndex(indexFile)
	err = errors.Join(err, indexFile.Close())
	if err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	return Write(w, index, func(d oci.Digest) (io.ReadCloser, int64, error) { return open(blobPath(d)) })
}

func openFile(name string) (io.ReadCloser, int64, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, 0, err
	}
	file, err := os.Open(name)
	return file, info.Size(), err
}

// members finds where each file of a tar lies, and opens them by name.
func members(file *os.File) (func(name string) (io.ReadCloser, int64, error), error) {
	sections := map[string]*io.SectionReader{}
	archive := tar.NewReader(file)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		start, err := file.Seek(0, io.SeekCurrent)
		if err != nil {
			return nil, err
		}
		sections[path.Clean(header.Name)] = io.NewSectionReader(file, start, header.Size)
	}
	return func(name string) (io.ReadCloser, int64, error) {
		section := sections[name]
		if section == nil {
			return nil, 0, fs.ErrNotExist
		}
		return io.NopCloser(io.NewSectionReader(section, 0, section.Size())), section.Size(), nil
	}, nil
}

// Unpack writes the stream form into a folder.
func Unpack(stream io.Reader, dir string) error {
	archive := tar.NewReader(stream)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if !filepath.IsLocal(header.Name) {
			return fmt.Errorf("the archive names %q, which is outside the layout", header.Name)
		}
		name := filepath.Join(dir, header.Name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			return err
		}
		file, err := os.Create(name)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, archive)
		closeErr := file.Close()
		if err != nil || closeErr != nil {
			return fmt.Errorf("writing %s: %w", name, cmp.Or(err, io.ErrShortWrite))
		}
	}
}
