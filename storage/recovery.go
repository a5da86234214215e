package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	bolt "go.etcd.io/bbolt"
)

// SetAsideName is the name that [Options.RecoverRecords] gives a damaged records.db. There is only one such file:
// a later one replaces it. It counts against the size limit until somebody removes it.
const SetAsideName = "records.db.damaged"

// loadRecords reads records.db. If that is missing, or is damaged and may be set aside, it reads the journal
// instead and leaves s.db nil.
func (s *Store) loadRecords() (recordSet, error) {
	set, err := s.readRecords()
	_, damaged := errors.AsType[*damageError](err)
	switch {
	case damaged && !s.options.RecoverRecords:
		return set, fmt.Errorf("%w; nothing was changed. Restore it, or start with --recover-records "+
			"to set it aside and go on from the journal and the backups", err)
	case damaged:
		if err := s.setRecordsAside(err); err != nil {
			return set, err
		}
	case !errors.Is(err, fs.ErrNotExist):
		return set, err
	}
	return s.folder.readJournal()
}

// setRecordsAside renames a damaged records.db. A crash after that leaves a folder without records,
// which the next start restores in the same way.
func (s *Store) setRecordsAside(damage error) error {
	if s.openedReadOnly {
		s.usage.RecordsDamaged = true
		s.log.Error("going on from the journal and the backups", "cause", damage)
		return nil
	}
	if err := s.disk.Rename(s.folder.records(), s.folder.setAside()); err != nil {
		return errors.Join(damage, err)
	}
	s.log.Error("set the records aside, and going on from the journal and the backups",
		"cause", damage, "file", s.folder.setAside())
	return nil
}

// checkSetAside looks for the set-aside file, which stands for the alert until somebody removes it.
func (s *Store) checkSetAside() {
	s.saving.Lock()
	defer s.saving.Unlock()

	s.recordSizes.setAside = footprintOf(s.folder.setAside())
	s.countRecords()

	s.mu.Lock()
	defer s.mu.Unlock()
	damagedInPlace := s.openedReadOnly && s.usage.RecordsDamaged
	s.usage.RecordsDamaged = s.recordSizes.setAside > 0 || damagedInPlace
}

// createRecords writes a new records.db, with what has been loaded and the documents that have backups.
func (s *Store) createRecords() error {
	documents, err := s.backedUpDocuments()
	if err != nil {
		return err
	}
	records, err := s.allRecords()
	if err != nil {
		return err
	}
	write := func(tx *bolt.Tx) error {
		for _, d := range documents {
			if err := d.write(tx); err != nil {
				return err
			}
		}
		return writeRecords(tx, records)
	}
	fill := func(db *bolt.DB) error {
		if len(documents)+len(records) == 0 {
			return nil
		}
		return s.disk.Update(db, write)
	}

	create := func() error { return s.replaceRecords(fill) }
	err = s.retryWithRoom(s.Usage().Records, create)
	if isFull(err) && s.recordSizes.setAside > 0 {
		// Starting matters more than the damaged bytes. The empty file still raises the alert.
		s.log.Warn("emptying the set-aside records, since the volume has no other room", "file", s.folder.setAside())
		if err := os.Truncate(s.folder.setAside(), 0); err != nil {
			return err
		}
		err = create()
	}
	if err != nil {
		return s.diskFault(err)
	}

	if len(documents)+len(records) > 0 {
		s.log.Info("restored the records", "documents", len(documents), "holdings-tags-and-pins", len(records))
	}
	return nil
}

// backedUpDocuments returns the documents whose backups can be used.
func (s *Store) backedUpDocuments() ([]document, error) {
	backups, invalid, err := s.folder.readBackups()
	var usable []document
	for _, d := range backups {
		if s.checkDocument(d) == nil {
			usable = append(usable, d)
		} else {
			invalid = append(invalid, d.backupName())
		}
	}
	for _, name := range invalid {
		s.log.Error("a document is lost, since its backup is damaged too", "backup", name)
	}
	return usable, err
}
