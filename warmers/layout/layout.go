// Package layout carries images as an OCI image layout. Its stream form is a tar
// in which index.json comes first and every manifest precedes what it names, so
// that a reader knows what each file is as it arrives.
package layout

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/larder/larder/registry/oci"
)

const maxIndexSize = 32 << 20

// Index is a layout's index.json.
type Index = v1.Index

// Open returns content and its size, or [fs.ErrNotExist] if the layout is to leave it out.
type Open func(d oci.Digest) (io.ReadCloser, int64, error)

func blobPath(d oci.Digest) string { return "blobs/" + strings.Replace(string(d), ":", "/", 1) }

// Write streams the index and everything under it that open has.
func Write(w io.Writer, index Index, open Open) error {
	index.SchemaVersion = 2
	index.MediaType = oci.MediaTypeIndex
	indexJSON, err := json.Marshal(index)
	if err != nil {
		return err
	}
	out := writer{tar: tar.NewWriter(w), open: open, written: map[oci.Digest]bool{}}
	if err := errors.Join(
		out.file(v1.ImageLayoutFile, []byte(`{"imageLayoutVersion":"1.0.0"}`)),
		out.file(v1.ImageIndexFile, indexJSON),
	); err != nil {
		return err
	}
	for _, d := range index.Manifests {
		if err := out.content(d, true); err != nil {
			return err
		}
	}
	return out.tar.Close()
}

type writer struct {
	tar     *tar.Writer
	open    Open
	written map[oci.Digest]bool
}

func (w writer) begin(name string, size int64) error {
	return w.tar.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644, ModTime: time.Unix(0, 0)})
}

func (w writer) file(name string, content []byte) error {
	if err := w.begin(name, int64(len(content))); err != nil {
		return err
	}
	_, err := w.tar.Write(content)
	return err
}

func (w writer) content(d oci.Descriptor, isManifest bool) error {
	if _, err := oci.ParseDigest(string(d.Digest)); err != nil || w.written[d.Digest] {
		return err
	}
	body, size, err := w.open(d.Digest)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer body.Close() //nolint:errcheck // Only read.
	w.written[d.Digest] = true
	if err := w.begin(blobPath(d.Digest), size); err != nil {
		return err
	}
	digester := d.Digest.Algorithm().Digester()
	var manifest bytes.Buffer
	to := io.MultiWriter(w.tar, digester.Hash())
	if isManifest && size <= oci.MaxManifestSize {
		to = io.MultiWriter(to, &manifest)
	}
	if _, err := io.Copy(to, body); err != nil {
		return err
	}
	if digester.Digest() != d.Digest {
		return oci.Errorf(oci.Corrupt, "%s is damaged: it hashes to %s", d.Digest, digester.Digest())
	}
	links, _ := oci.Manifest{Body: manifest.Bytes()}.Links() // A blob or an opaque manifest has none.
	for i, child := range slices.Concat(links.Manifests, links.Blobs()) {
		if err := w.content(child, i < len(links.Manifests)); err != nil {
			return err
		}
	}
	return nil
}

// Reader reads the stream form.
type Reader struct {
	Index Index
	tar   *tar.Reader
}

// NewReader reads up to and including the index.
func NewReader(stream io.Reader) (*Reader, error) {
	r := &Reader{tar: tar.NewReader(stream)}
	for {
		header, err := r.tar.Next()
		if err != nil {
			return nil, oci.Errorf(oci.Invalid, "not a tar of an OCI layout: no index.json: %w", err)
		}
		name := path.Clean(header.Name)
		if name == v1.ImageIndexFile {
			r.Index, err = readIndex(r.tar)
			return r, err
		}
		if header.Typeflag == tar.TypeReg && strings.HasPrefix(name, "blobs/") {
			return nil, oci.Errorf(oci.Invalid,
				"index.json must come before the blobs; larder cache import puts any layout in order")
		}
	}
}

func readIndex(r io.Reader) (index Index, err error) {
	if err := json.NewDecoder(io.LimitReader(r, maxIndexSize)).Decode(&index); err != nil {
		return index, oci.Errorf(oci.Invalid, "index.json cannot be read within %d MiB: %w", maxIndexSize>>20, err)
	}
	return index, nil
}

// Next moves to the next piece of content, which Read then reads. At the end the error is [io.EOF].
func (r *Reader) Next() (d oci.Digest, size int64, err error) {
	for {
		header, err := r.tar.Next()
		if errors.Is(err, io.EOF) {
			return "", 0, err
		}
		if err != nil {
			return "", 0, fmt.Errorf("the archive is cut short or damaged: %w", err)
		}
		if d, ok := digestAt(header); ok {
			return d, header.Size, nil
		}
	}
}

func (r *Reader) Read(p []byte) (int, error) { return r.tar.Read(p) }

func digestAt(header *tar.Header) (oci.Digest, bool) {
	name, isBlob := strings.CutPrefix(path.Clean(header.Name), "blobs/")
	d, err := oci.ParseDigest(strings.Replace(name, "/", ":", 1))
	return d, isBlob && err == nil && header.Typeflag == tar.TypeReg
}
