package background

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
)

func TestPanicBecomesAnErrorAndIsCounted(t *testing.T) {
	before := Panics()
	err := Catch(func() error { panic("out of range") })
	require.ErrorIs(t, err, ErrPanic)
	require.ErrorContains(t, err, "out of range")
	require.Equal(t, before+1, Panics())
}

func TestLoopIsStartedAgainUntilItEndsByItself(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		var runs int
		var group Group
		group.Go(func() { panic("a task") })
		group.GoRestarting(t.Context(), func() {
			runs++
			if runs < 3 {
				panic("a loop")
			}
		})
		group.Wait()
		require.Equal(t, 3, runs)
	})
}

func TestServerStartsGoroutinesOnlyThroughThisPackage(t *testing.T) {
	for _, folder := range []string{"cmd/larder/internal", "registry", "storage", "warmers"} {
		err := filepath.WalkDir("../../"+folder, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.Name() == "registrytest":
				return fs.SkipDir
			case strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go"):
				reportBareGoroutines(t, path)
			}
			return nil
		})
		require.NoError(t, err)
	}
}

func reportBareGoroutines(t *testing.T, path string) {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
	require.NoError(t, err)
	for node := range ast.Preorder(file) {
		var bare bool
		switch node := node.(type) {
		case *ast.GoStmt:
			bare = true
		case *ast.Ident:
			bare = node.Name == "WaitGroup" || node.Name == "errgroup"
		}
		if bare {
			t.Errorf("%s: a panic here would end the process; use package background", positions.Position(node.Pos()))
		}
	}
}
