package tutorial

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOutputMustHaveTheLinesInOrder(t *testing.T) {
	const output = "progress\nwarm  1.2 KiB  3 seconds ago\nlist sha256:ab is ready\n"
	assert.Empty(t, firstMissing("warm 794 B now\n\nlist ... is ready\n", output))
	assert.Equal(t, "progress\n", firstMissing("list ... is ready\nprogress\n", output))
	assert.Equal(t, "list ... has failed\n", firstMissing("list ... has failed\n", output))
}

func TestAnyCommandOfAStepCanFailIt(t *testing.T) {
	sh := startShell(t, t.TempDir())
	output, status := sh.run("name=larder\n(exit 3)\necho done\n")
	assert.Equal(t, "done\n", output)
	assert.Equal(t, 3, status)

	output, status = sh.run("echo $name\n")
	assert.Equal(t, "larder\n", output)
	assert.Zero(t, status)
}
