package storage

import (
	"bytes"
	"maps"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// Documents are records that the store keeps for others, such as warm lists.
// Each kind has a bucket of its own.
const documentsPrefix = "documents/"

// SaveDocument writes a document, or deletes it if content is nil. It is durable on return,
// and [Store.KeepBackups] gives it a backup.
func (s *Store) SaveDocument(kind, key string, content []byte) error {
	s.saving.Lock()
	defer s.saving.Unlock()

	d := document{kind: kind, key: key, content: content}
	backedUp := s.needsBackup(d)
	room := 2 * int64(len(content))
	var files int64
	if backedUp && content != nil {
		room += Footprint(int64(len(content)))
		files = 1
	}
	save := func() error { return s.update(room, d.write) }
	if backedUp {
		return s.saveWithRoom(room, files, func() error { return s.writeWithBackup(d, save) })
	}
	return s.saveWithRoom(room, files, save)
}

// SaveDocuments is [Store.SaveDocument] for many documents, by key, in one write. It makes no backups.
func (s *Store) SaveDocuments(kind string, contents map[string][]byte) error {
	s.saving.Lock()
	defer s.saving.Unlock()

	var room int64
	for key, content := range contents {
		room += 2 * int64(len(key)+len(content))
	}
	writeAll := func(tx *bolt.Tx) error {
		// bbolt splits its pages only at the commit, so keys out of order would cost quadratic time.
		for _, key := range slices.Sorted(maps.Keys(contents)) {
			if err := (document{kind: kind, key: key, content: contents[key]}).write(tx); err != nil {
				return err
			}
		}
		return nil
	}
	return s.saveWithRoom(room, 0, func() error { return s.update(room, writeAll) })
}

// saveWithRoom runs a write to the records that may need so many bytes and files. The caller holds s.saving.
func (s *Store) saveWithRoom(room, files int64, save func() error) error {
	release := s.reserveForRecords(room, files)
	defer release()
	if s.Usage().ReadOnly {
		return errReadOnly()
	}
	err := save()
	s.countRecords()
	if err != nil {
		return s.diskFault(err)
	}
	s.saveSoon() // The saver compacts the file if this has left much of it free.
	return nil
}

func (d document) write(tx *bolt.Tx) error {
	return record{bucket: documentsPrefix + d.kind, key: d.key, value: d.content}.write(tx)
}

// reserveForRecords makes room for a write to the records, until release. If there is none the write goes ahead
// all the same, since records matter more than the margin; [Store.CheckRoom] lets a caller refuse it first.
func (s *Store) reserveForRecords(n, files int64) (release func()) {
	s.layout.Lock()
	defer s.layout.Unlock()

	if err := s.reserve(n, files, expiringPinsToo); err != nil {
		return func() {}
	}
	return func() { s.unreserve(n) }
}

// Documents reads all the documents of a kind, by key.
func (s *Store) Documents(kind string) (documents map[string][]byte, err error) {
	s.saving.Lock()
	defer s.saving.Unlock()
	return s.readDocuments(kind)
}

func (s *Store) readDocuments(kind string) (map[string][]byte, error) {
	documents := map[string][]byte{}
	if s.db == nil { // A read-only folder without usable records.
		backups, err := s.backedUpDocuments()
		for _, d := range backups {
			if d.kind == kind {
				documents[d.key] = d.content
			}
		}
		return documents, err
	}

	read := func(tx *bolt.Tx) error {
		bucket := tx.Bucket([]byte(documentsPrefix + kind))
		if bucket == nil {
			return nil
		}
		return bucket.ForEach(func(key, content []byte) error {
			documents[string(key)] = bytes.Clone(content)
			return nil
		})
	}
	err := guardRecords(s.folder.records(), func() error { return s.db.View(read) })
	return documents, err
}
