package shared

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared/internal/bucket"
)

// Each digest has a folder, with the bytes in "data" and an object for each
// holding. So two replicas never write different things under one name, and a
// listing is enough to tell who may have the bytes.
const (
	contentFolder = "/content"
	uploadsFolder = "/uploads"
	dataName      = "data"

	// An upload gets this long, and a second more for each slowestUpload bytes.
	uploadTimeout = time.Minute
	slowestUpload = 256 << 10
)

var errWrongBytes = errors.New("its bytes do not match its digest")

func folderOf(d oci.Digest) string {
	return contentFolder + "/" + string(d.Algorithm()) + "/" + d.Encoded()
}
func dataOf(d oci.Digest) string { return folderOf(d) + "/" + dataName }

// shortHash fits any name into the few characters that a driver's paths allow.
func shortHash(name string) string { return oci.DigestOf([]byte(name)).Encoded()[:40] }

// holdingName is ROLE.ACCESS.HOST.REPOSITORY.
func holdingName(h storage.Holding) string {
	access := "private"
	if h.Open {
		access = "open"
	}
	return strings.Join([]string{roleName(h.Role()), access, shortHash(h.Repo.Host), shortHash(h.Repo.String())}, ".")
}

func roleName(role storage.Role) string {
	switch role {
	case storage.AsBlob:
		return "blob"
	case storage.AsManifest:
		return "manifest"
	default:
		return ""
	}
}

// Find gives the size of an object, and its holdings as far as they concern repo:
// of another repository's it tells only whether it is open, and whether its upstream is the same.
func (s *ObjectStore) Find(
	ctx context.Context, repo oci.Repo, d oci.Digest, role storage.Role,
) (size int64, holdings []storage.Holding, err error) {
	hostHash := shortHash(repo.Host)
	repoHash := shortHash(repo.String())
	err = s.do(ctx, lookUpTimeout, func(ctx context.Context) error {
		names, err := s.driver.List(ctx, folderOf(d))
		if err != nil {
			return err
		}
		if len(names) == 0 {
			return bucket.ErrAbsent
		}
		for _, name := range names {
			parts := strings.Split(path.Base(name), ".")
			if len(parts) != 4 || parts[0] != roleName(role) {
				continue
			}
			h := storage.Holding{Open: parts[1] == "open"}
			if parts[2] == hostHash {
				h.Repo.Host = repo.Host
			}
			if parts[3] == repoHash {
				h.Repo = repo
			}
			same := func(o storage.Holding) bool { return o.Repo == h.Repo && o.Open == h.Open }
			if slices.ContainsFunc(holdings, same) {
				continue
			}
			if role == storage.AsManifest {
				h.MediaType, err = s.mediaType(ctx, name)
				if err != nil {
					return err
				}
			}
			holdings = append(holdings, h)
		}
		size, err = s.driver.Size(ctx, dataOf(d))
		return err
	})
	if isAbsent(err) {
		s.noteMissing(d)
	}
	if err != nil {
		return 0, nil, ignoreAbsent(err)
	}
	s.missing.Remove(d)
	return size, holdings, nil
}

func (s *ObjectStore) mediaType(ctx context.Context, holding string) (string, error) {
	var h storage.Holding
	content, err := s.driver.Get(ctx, holding)
	_ = json.Unmarshal(content, &h) // With no media type it serves no manifest.
	return h.MediaType, err
}

// Hold records a holding of an object that is there. It also counts as a use.
func (s *ObjectStore) Hold(ctx context.Context, d oci.Digest, h storage.Holding) error {
	content, _ := json.Marshal(h) // Strings always encode.
	return s.do(ctx, uploadTimeout, func(ctx context.Context) error {
		return s.driver.Put(ctx, folderOf(d)+"/"+holdingName(h), content)
	})
}

// Write uploads content unless it is there, and reports whether it did. Nothing shows unless it matches d.
func (s *ObjectStore) Write(ctx context.Context, d oci.Digest, content io.Reader, size int64) (wrote bool, err error) {
	if s == nil {
		return false, errUnprobed
	}
	// A large upload can itself make a look-up time out, so only a failed probe ends it.
	timeout := uploadTimeout + time.Duration(size/slowestUpload)*time.Second
	err = s.doDuring(ctx, &s.health.untilFailedProbe, timeout, func(ctx context.Context) error {
		stored, err := s.driver.Size(ctx, dataOf(d))
		if ignoreAbsent(err) != nil {
			return err
		}
		if err == nil && stored == size {
			return nil
		}

		wrote = true
		verified := verify(content, d)
		if size > oci.MaxManifestSize {
			return s.driver.Upload(ctx, dataOf(d), verified, size)
		}
		whole, err := io.ReadAll(verified)
		if err != nil {
			return err
		}
		return s.driver.Put(ctx, dataOf(d), whole)
	})
	if err != nil {
		return false, err
	}
	s.missing.Remove(d)
	return wrote, nil
}

// verifiedReader ends with [io.EOF] only if its bytes match a digest, and otherwise with errWrongBytes.
type verifiedReader struct {
	source   io.Reader
	want     oci.Digest
	digester digest.Digester
}

func verify(content io.Reader, d oci.Digest) verifiedReader {
	return verifiedReader{source: content, want: d, digester: d.Algorithm().Digester()}
}

func (r verifiedReader) Read(p []byte) (int, error) {
	n, err := r.source.Read(p)
	r.digester.Hash().Write(p[:n])
	if err == nil {
		return n, nil
	}
	if r.digester.Digest() == r.want {
		return n, io.EOF
	}
	// The cause is not wrapped, since an uploader takes io.EOF and io.ErrUnexpectedEOF for the end.
	return n, fmt.Errorf("%s: %w (reading ended with: %s)", r.want, errWrongBytes, err.Error())
}

// Verify hashes an object, and deletes its bytes if they are wrong.
func (s *ObjectStore) Verify(ctx context.Context, d oci.Digest) (valid bool, err error) {
	err = s.do(ctx, time.Hour, func(ctx context.Context) error {
		body, err := s.Read(ctx, d, 0)
		if err != nil {
			return err
		}
		defer body.Close() //nolint:errcheck // Only read.
		stored, err := d.Algorithm().FromReader(body)
		if err != nil {
			return err
		}
		valid = stored == d
		if valid {
			return nil
		}
		defer s.noteMissing(d)
		return s.driver.Delete(ctx, dataOf(d))
	})
	return valid, ignoreAbsent(err)
}

// Release ends repo's holdings of d, unless a list pins it. With the last one the bytes go too.
func (s *ObjectStore) Release(ctx context.Context, repo oci.Repo, d oci.Digest) error {
	pins, err := s.Pins(ctx)
	if err != nil || pins.Digests[d] {
		return err
	}
	return s.do(ctx, uploadTimeout, func(ctx context.Context) error {
		names, err := s.driver.List(ctx, folderOf(d))
		others := false
		for _, name := range names {
			if strings.HasSuffix(name, "."+shortHash(repo.String())) {
				err = errors.Join(err, s.driver.Delete(ctx, name))
			} else if path.Base(name) != dataName {
				others = true
			}
		}
		if err != nil || others {
			return err
		}
		return s.driver.DeleteFolder(ctx, folderOf(d))
	})
}
