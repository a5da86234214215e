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

// needsBackup reports whether KeepBackups has named the kind of d. The caller holds s.saving.
func (s *Store) needsBackup(d document) bool { return slices.Contains(s.backedUpKinds, d.kind) }

// KeepBackups gives each document of that kind a backup, in a durable file outside records.db, from now until Close.
// It first brings the backups up to date, since an older Larder may have changed the documents; unchanged ones cost
// a read. If the disk fails or is full, that part is done later.
func (s *Store) KeepBackups(kind string) {
	s.saving.Lock()
	s.backedUpKinds = append(s.backedUpKinds, kind)
	s.backupsBehind = true
	s.saving.Unlock()
	s.catchUpBackups()
}

// catchUpBackups only counts a failure, since records.db has the documents. The next round tries again.
func (s *Store) catchUpBackups() {
	s.saving.Lock()
	defer s.saving.Unlock()
	if !s.backupsBehind || s.Usage().ReadOnly {
		return
	}
	s.backupsBehind = false
	for _, kind := range s.backedUpKinds {
		if err := s.updateBackups(kind); err != nil {
			s.backupsBehind = true
			s.noteDiskFault(err)
		}
	}
}

// updateBackups makes the backups of a kind agree with its documents.
func (s *Store) updateBackups(kind string) error {
	documents, err := s.readDocuments(kind)
	if err != nil {
		return err
	}
	backups, obsolete, err := s.folder.readBackups()
	if err != nil {
		return err
	}
	upToDate := map[string]bool{}
	for _, saved := range backups {
		if saved.kind != kind {
			continue
		}
		content, exists := documents[saved.key]
		upToDate[saved.key] = bytes.Equal(content, saved.content)
		if !upToDate[saved.key] {
			s.log.Warn("a backup differs from records.db, which is used; unless the last run was an older Larder "+
				"or ended badly, records.db may be damaged", "kind", kind, "key", saved.key)
		}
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
		if upToDate[key] {
			continue
		}
		if err := s.writeMissingBackup(document{kind: kind, key: key, content: content}); err != nil {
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
	draft := s.folder.path("partial", "backup")
	defer os.Remove(draft) //nolint:errcheck // Gone unless a step failed.
	if d.content != nil {
		data := d.encodeBackup()
		err := s.retryWithRoom(int64(len(data)), func() error { return s.writeDraft(draft, data) })
		if err != nil {
			return err
		}
	}
	if err := save(); err != nil {
		return err
	}

	// The change has been made, so the caller must not hear that it failed.
	if err := s.replaceBackup(d, draft); err != nil {
		s.backupsBehind = true
		s.noteDiskFault(err)
	}
	return nil
}

// replaceBackup makes draft the backup of d, or removes the backup of a deleted document.
func (s *Store) replaceBackup(d document, draft string) error {
	if d.content == nil {
		return s.removeBackup(d.backupName())
	}
	path := filepath.Join(s.folder.backups(), d.backupName())
	growth := footprintOf(draft) - footprintOf(path)
	if err := s.disk.Rename(draft, path); err != nil {
		return err
	}
	s.recordSizes.backups += growth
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
		d, valid := decodeBackup(data)
		if err == nil && valid && d.backupName() == name {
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
