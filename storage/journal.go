package storage

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
)

// The journal is a second copy of the holdings, tags and pins, which is read only if records.db is lost.
// Each save appends its changes, one record a line:
//
//	CHECKSUM <tab> BUCKET <tab> "KEY" <tab> JSON, or nothing for a deletion
//
// It may lack lines: appends are not synced, a line may rot, and an older Larder does not write it at all.
// A blob that no line covers may have been private, so it is served to nobody and is downloaded again.
// A lost deletion brings back a holding that was once true: content is open only if the upstream once gave it so.
const (
	// The journal is rewritten once it has doubled and grown by journalSlack.
	journalSlack      = 16 << 10
	journalRetryDelay = time.Minute
)

// journal is the state of the journal file.
type journal struct {
	size      int64
	upToDate  bool      // it has every saved change, so later ones can be appended
	rewriteAt int64     // the size past which it is rewritten
	retryAt   time.Time // after a failure
}

func appendJournalLine(lines []byte, r record) []byte {
	body := fmt.Appendf(nil, "%s\t%q\t%s", r.bucket, r.key, r.value)
	return fmt.Appendf(lines, "%08x\t%s\n", crc32.ChecksumIEEE(body), body)
}

func parseJournalLine(line []byte) (r record, valid bool) {
	fields := bytes.SplitN(bytes.TrimSuffix(line, []byte("\n")), []byte("\t"), 4)
	if len(fields) != 4 {
		return record{}, false
	}
	key, err := strconv.Unquote(string(fields[2]))
	r = record{bucket: string(fields[1]), key: key}
	if len(fields[3]) > 0 {
		r.value = fields[3]
	}
	return r, err == nil && bytes.Equal(appendJournalLine(nil, r), line)
}

// readJournal returns the records that the journal's valid lines add up to.
func (f folder) readJournal() (recordSet, error) {
	set := newRecordSet()
	file, err := os.Open(f.journal())
	if err != nil {
		return set, ignoreMissing(err)
	}
	defer file.Close() //nolint:errcheck // Only read.

	lines := bufio.NewReader(file)
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return set, nil
		}
		if err != nil {
			return set, err
		}
		if r, valid := parseJournalLine(line); valid {
			_ = set.apply(r) // A record that does not decode is left out like a rotten line.
		}
	}
}

// updateJournal adds records that have just been saved. A failure is only counted, since records.db has them.
// The caller holds s.saving.
func (s *Store) updateJournal(saved []record) {
	var err error
	switch {
	case time.Now().Before(s.journal.retryAt):
		return
	case !s.journal.upToDate || s.journal.size > s.journal.rewriteAt:
		err = s.rewriteJournal()
	case len(saved) > 0:
		err = s.appendToJournal(saved)
	default:
		return
	}

	s.journal.size = sizeOf(s.folder.journal())
	s.journal.upToDate = err == nil
	s.countRecords()
	if err != nil {
		s.journal.retryAt = time.Now().Add(journalRetryDelay)
		s.noteDiskFault(err)
	}
}

// rewriteJournal replaces the file with one line for each record. After a failure the old file is still there.
func (s *Store) rewriteJournal() error {
	lines, err := s.journalOfRecords()
	if err != nil {
		return err
	}
	size := int64(len(lines))
	release := s.reserveForRecords(size, 1)
	defer release()

	draft := s.folder.path("partial", "records.journal")
	defer os.Remove(draft) //nolint:errcheck // Gone unless a step failed.
	if err := s.retryWithRoom(size, func() error { return s.writeAt(draft, lines, 0) }); err != nil {
		return err
	}
	if err := syncPath(s.disk, draft); err != nil {
		return err
	}
	// The folder needs no sync: if a crash brings back the old file, the next start rewrites that.
	s.journal.rewriteAt = 2*size + journalSlack
	return s.disk.Rename(draft, s.folder.journal())
}

// journalOfRecords reads records.db rather than memory, so that no hit waits for it.
func (s *Store) journalOfRecords() (lines []byte, err error) {
	read := func(tx *bolt.Tx) error {
		for _, name := range []string{blobsBucket, tagsBucket, pinsBucket} {
			bucket := tx.Bucket([]byte(name))
			if bucket == nil {
				continue
			}
			cursor := bucket.Cursor()
			for key, value := cursor.First(); key != nil; key, value = cursor.Next() {
				lines = appendJournalLine(lines, record{bucket: name, key: string(key), value: value})
			}
		}
		return nil
	}
	err = guardRecords(s.folder.records(), func() error { return s.db.View(read) })
	return lines, err
}

func (s *Store) appendToJournal(records []record) error {
	var lines []byte
	for _, r := range records {
		lines = appendJournalLine(lines, r)
	}
	return s.retryWithRoom(int64(len(lines)), func() error { return s.writeAt(s.folder.journal(), lines, s.journal.size) })
}

// writeAt writes data at an offset of a file, which it creates if need be.
func (s *Store) writeAt(path string, data []byte, off int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(s.disk.WriteAt(file, data, off), file.Close())
}
