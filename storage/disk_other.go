//go:build !linux

package storage

import (
	"os"

	"golang.org/x/sys/unix"
)

func startWriteback(*os.File, int64, int64) {}

func blockUnit(stats *unix.Statfs_t) int64 { return int64(stats.Bsize) }
