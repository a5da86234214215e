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

// A backup is a file in backups/ that repeats one document, so that the document survives the loss of records.db.
// Its first line has the quoted kind, the quoted key and the SHA-256 of the content, which follows.
const backupHeader = "%q %q %x\n"

// document is a record that the store keeps for another package.
type document struct {
	kind, key string
	content   []byte // nil for a deletion
}

// backupName is a hash, since a key can hold any characters and be of any length.
func (d document) backupName() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q", d.kind, d.key)))
}

func (d document) encodeBackup() []byte {
	header := fmt.Appendf(nil, backupHeader, d.kind, d.key, sha256.Sum256(d.content))
	return append(header, d.content...)
}

func decodeBackup(data []byte) (d document, valid bool) {
	header, content, _ := bytes.Cut(data, []byte("\n"))
	if _, err := fmt.Sscanf(string(header), "%q %q", &d.kind, &d.key); err != nil {
		return document{}, false
	}
	d.content = content
	return d, bytes.Equal(d.encodeBackup(), data)
}

// backupRule selects the documents that have a backup.
type backupRule struct{ kind, keyPrefix string }

func (r backupRule) matches(d document) bool {
	return d.kind == r.kind && strings.HasPrefix(d.key, r.keyPrefix)
}

// needsBackup reports whether KeepBackups has selected d. The caller holds s.saving.
func (s *Store) needsBackup(d document) bool {
	return slices.ContainsFunc(s.backupRules, func(r backupRule) bool { return r.matches(d) })
}

// KeepBackups gives each document of that kind whose key has that prefix a backup, in a durable file outside
// records.db, from now until Close. It first brings the backups up to date, since an older Larder may have changed
// the documents; unchanged ones cost a read. A full or read-only volume is no error: that part is then done later.
func (s *Store) KeepBackups(kind, keyPrefix string) error {
	s.saving.Lock()
	defer s.saving.Unlock()

	s.backupRules = append(s.backupRules, backupRule{kind: kind, keyPrefix: keyPrefix})
	err := s.updateAllBackups()
	if isFull(err) || isReadOnly(err) {
		return nil
	}
	return err
}

// retryBackups finishes what KeepBackups could not.
func (s *Store) retryBackups() {
	s.saving.Lock()
	defer s.saving.Unlock()
	if s.backupsBehind {
		_ = s.updateAllBackups() // A fault has been counted, and the next round tries again.
	}
}

func (s *Store) updateAllBackups() error {
	s.backupsBehind = true
	if s.Usage().ReadOnly {
		return errReadOnly()
	}
	for _, rule := range s.backupRules {
		documents, err := s.readDocuments(rule.kind)
		if err != nil {
			return err
		}
		if err := s.updateBackups(rule, documents); err != nil {
			return s.diskFault(err)
		}
	}
	s.backupsBehind = false
	return nil
}

// updateBackups makes the backups that a rule selects agree with the documents of its kind.
func (s *Store) updateBackups(rule backupRule, documents map[string][]byte) error {
	backups, obsolete, err := s.folder.readBackups()
	if err != nil {
		return err
	}
	upToDate := map[string]bool{}
	for _, saved := range backups {
		if !rule.matches(saved) {
			continue
		}
		content, exists := documents[saved.key]
		upToDate[saved.key] = bytes.Equal(content, saved.content)
		if !exists {
			obsolete = append(obsolete, saved.backupName())
		}
	}

	for _, name := range obsolete {
		if err := s.removeBackup(name); err != nil {
			return err
		}
	}
	for key, content := range documents {
		d := document{kind: rule.kind, key: key, content: content}
		if !rule.matches(d) || upToDate[key] {
			continue
		}
		if err := s.writeMissingBackup(d); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) writeMissingBackup(d document) error {
	release := s.reserveForRecords(Footprint(int64(len(d.content))), 1)
	defer release()
	return s.writeWithBackup(d, func() error { return nil })
}

// writeWithBackup runs save, and makes the backup of d follow if that succeeds. The backup is written first and
// renamed last, so that a full volume fails the call before either has changed.
func (s *Store) writeWithBackup(d document, save func() error) error {
	if d.content == nil {
		if err := save(); err != nil {
			return err
		}
		return s.removeBackup(d.backupName())
	}

	data := d.encodeBackup()
	draft := s.folder.path("partial", "backup")
	defer os.Remove(draft) //nolint:errcheck // Gone unless a step failed.
	err := s.retryWithRoom(int64(len(data)), func() error { return s.writeDraft(draft, data) })
	if err != nil {
		return err
	}
	if err := save(); err != nil {
		return err
	}

	path := filepath.Join(s.folder.backups(), d.backupName())
	replaced := footprintOf(path)
	if err := s.disk.Rename(draft, path); err != nil {
		s.backupsBehind = true
		return err
	}
	s.recordSizes.backups += Footprint(int64(len(data))) - replaced
	s.countRecords()
	return syncPath(s.disk, s.folder.backups())
}

// writeDraft writes a backup under a temporary name, and makes sure that backups/ is there to take it.
func (s *Store) writeDraft(path string, data []byte) error {
	if err := s.folder.ensure(s.folder.backups()); err != nil {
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

func (s *Store) removeBackup(name string) error {
	path := filepath.Join(s.folder.backups(), name)
	removed := footprintOf(path)
	err := os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	s.recordSizes.backups -= removed
	s.countRecords()
	return syncPath(s.disk, s.folder.backups())
}

// backupNames lists the files in backups/.
func (f folder) backupNames() ([]string, error) {
	files, err := os.ReadDir(f.backups())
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

// readBackups returns the documents that have a valid backup, and the names of the other backups.
func (f folder) readBackups() (backups []document, invalid []string, err error) {
	names, err := f.backupNames()
	if err != nil {
		return nil, nil, err
	}
	for _, name := range names {
		data, err := os.ReadFile(filepath.Join(f.backups(), name))
		if err != nil {
			return nil, nil, err
		}
		d, valid := decodeBackup(data)
		if valid && d.backupName() == name {
			backups = append(backups, d)
		} else {
			invalid = append(invalid, name)
		}
	}
	return backups, invalid, nil
}

// backupsFootprint is the part of the size limit that the backups take.
func (f folder) backupsFootprint() (int64, error) {
	names, err := f.backupNames()
	var total int64
	for _, name := range names {
		total += footprintOf(filepath.Join(f.backups(), name))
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
