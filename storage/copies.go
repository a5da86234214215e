package storage

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A copy is a file in copies/ that repeats one document, so that the document survives the loss of records.db.
// Its first line has the quoted kind, the quoted key and the SHA-256 of the content, which follows.
const copyHeader = "%q %q %x\n"

// document is a record that the store keeps for another package.
type document struct {
	kind, key string
	content   []byte // nil for a deletion
}

// copyName is a hash, since a key can hold any characters and be of any length.
func (d document) copyName() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q", d.kind, d.key)))
}

func (d document) encodeCopy() []byte {
	header := fmt.Appendf(nil, copyHeader, d.kind, d.key, sha256.Sum256(d.content))
	return append(header, d.content...)
}

func decodeCopy(data []byte) (d document, valid bool) {
	header, content, _ := bytes.Cut(data, []byte("\n"))
	if _, err := fmt.Sscanf(string(header), "%q %q", &d.kind, &d.key); err != nil {
		return document{}, false
	}
	d.content = content
	return d, bytes.Equal(d.encodeCopy(), data)
}

// copyRule selects the documents that have a copy.
type copyRule struct{ kind, keyPrefix string }

func (r copyRule) matches(d document) bool {
	return d.kind == r.kind && strings.HasPrefix(d.key, r.keyPrefix)
}

// needsCopy reports whether KeepCopies has selected d. The caller holds s.saving.
func (s *Store) needsCopy(d document) bool {
	return slices.ContainsFunc(s.copyRules, func(r copyRule) bool { return r.matches(d) })
}

// KeepCopies gives each document of that kind whose key has that prefix a second copy, in a durable file outside
// records.db, from now until Close. It first brings the copies up to date, since an older Larder may have changed
// the documents; unchanged ones cost a read. A full or read-only volume is no error: that part is then done later.
func (s *Store) KeepCopies(kind, keyPrefix string) error {
	s.saving.Lock()
	defer s.saving.Unlock()

	s.copyRules = append(s.copyRules, copyRule{kind: kind, keyPrefix: keyPrefix})
	err := s.updateAllCopies()
	if isFull(err) || isReadOnly(err) {
		return nil
	}
	return err
}

// retryCopies finishes what KeepCopies could not.
func (s *Store) retryCopies() {
	s.saving.Lock()
	defer s.saving.Unlock()
	if s.copiesBehind {
		_ = s.updateAllCopies() // A fault has been counted, and the next round tries again.
	}
}

func (s *Store) updateAllCopies() error {
	s.copiesBehind = true
	if s.Usage().ReadOnly {
		return errReadOnly()
	}
	for _, rule := range s.copyRules {
		documents, err := s.readDocuments(rule.kind)
		if err != nil {
			return err
		}
		if err := s.updateCopies(rule, documents); err != nil {
			return s.diskFault(err)
		}
	}
	s.copiesBehind = false
	return nil
}

// updateCopies makes the copies that a rule selects agree with the documents of its kind.
func (s *Store) updateCopies(rule copyRule, documents map[string][]byte) error {
	copies, obsolete, err := s.folder.readCopies()
	if err != nil {
		return err
	}
	upToDate := map[string]bool{}
	for _, saved := range copies {
		if !rule.matches(saved) {
			continue
		}
		content, exists := documents[saved.key]
		upToDate[saved.key] = bytes.Equal(content, saved.content)
		if !exists {
			obsolete = append(obsolete, saved.copyName())
		}
	}

	for _, name := range obsolete {
		if err := s.removeCopy(name); err != nil {
			return err
		}
	}
	for key, content := range documents {
		d := document{kind: rule.kind, key: key, content: content}
		if !rule.matches(d) || upToDate[key] {
			continue
		}
		if err := s.writeMissingCopy(d); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) writeMissingCopy(d document) error {
	release := s.reserveForRecords(Footprint(int64(len(d.content))), 1)
	defer release()
	return s.writeWithCopy(d, func() error { return nil })
}

// writeWithCopy runs save, and makes the copy of d follow if that succeeds. The copy is written first and
// renamed last, so that a full volume fails the call before either has changed.
func (s *Store) writeWithCopy(d document, save func() error) error {
	if d.content == nil {
		if err := save(); err != nil {
			return err
		}
		return s.removeCopy(d.copyName())
	}

	data := d.encodeCopy()
	draft := s.folder.path("partial", "copy")
	defer os.Remove(draft) //nolint:errcheck // Gone unless a step failed.
	err := s.retryWithRoom(int64(len(data)), func() error { return s.writeDraft(draft, data) })
	if err != nil {
		return err
	}
	if err := save(); err != nil {
		return err
	}

	path := filepath.Join(s.folder.copies(), d.copyName())
	replaced := footprintOf(path)
	if err := s.disk.Rename(draft, path); err != nil {
		s.copiesBehind = true
		return err
	}
	s.recordSizes.copies += Footprint(int64(len(data))) - replaced
	s.countRecords()
	return syncPath(s.disk, s.folder.copies())
}

// writeDraft writes a copy under a temporary name, and makes sure that copies/ is there to take it.
func (s *Store) writeDraft(path string, data []byte) error {
	if err := s.folder.ensure(s.folder.copies()); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	err = s.disk.WriteAt(file, data, 0)
	if err == nil {
		err = s.disk.Sync(file)
	}
	return errors.Join(err, file.Close())
}

func (s *Store) removeCopy(name string) error {
	path := filepath.Join(s.folder.copies(), name)
	removed := footprintOf(path)
	err := os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	s.recordSizes.copies -= removed
	s.countRecords()
	return syncPath(s.disk, s.folder.copies())
}

// copyNames lists the files in copies/.
func (f folder) copyNames() ([]string, error) {
	files, err := os.ReadDir(f.copies())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}

	var names []string
	for _, file := range files {
		// Other files are not Larder's, and are left alone.
		if file.Type().IsRegular() && len(file.Name()) == 2*sha256.Size {
			names = append(names, file.Name())
		}
	}
	return names, err
}

// readCopies returns the documents that have a valid copy, and the names of the other copies.
func (f folder) readCopies() (copies []document, invalid []string, err error) {
	names, err := f.copyNames()
	if err != nil {
		return nil, nil, err
	}
	for _, name := range names {
		data, err := os.ReadFile(filepath.Join(f.copies(), name))
		if err != nil {
			return nil, nil, err
		}
		d, valid := decodeCopy(data)
		if valid && d.copyName() == name {
			copies = append(copies, d)
		} else {
			invalid = append(invalid, name)
		}
	}
	return copies, invalid, nil
}

// copiesFootprint is the part of the size limit that the copies take.
func (f folder) copiesFootprint() (int64, error) {
	names, err := f.copyNames()
	var total int64
	for _, name := range names {
		total += footprintOf(filepath.Join(f.copies(), name))
	}
	return total, err
}

// footprintOf is 0 for a file that does not exist.
func footprintOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return Footprint(info.Size())
}
