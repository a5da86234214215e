package servers

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
)

// AzureKey is the key of the account "larder" in [Azurite]. Larder reads it from AZURE_STORAGE_KEY.
const AzureKey = "bGFyZGVyLXNlY3JldA=="

// Azurite starts Microsoft's emulator of Azure Blob Storage, and returns the URL of an empty container.
func Azurite(t testing.TB, ip string) (azurite *rig.Process, url string) {
	port := FreePort()
	azurite = rig.Start(t, "env", "AZURITE_ACCOUNTS=larder:"+AzureKey, "azurite-blob", "--blobHost", ip, "--blobPort", port,
		"--inMemoryPersistence", "--disableTelemetry", "--silent", "--skipApiVersionCheck")
	AwaitPort(t, ip, port)

	endpoint := "http://" + ip + ":" + port + "/larder"
	login, err := container.NewSharedKeyCredential("larder", AzureKey)
	require.NoError(t, err)
	client, err := container.NewClientWithSharedKeyCredential(endpoint+"/cache", login, nil)
	require.NoError(t, err)
	_, err = client.Create(t.Context(), nil)
	require.NoError(t, err)
	return azurite, "azblob://cache/larder?account=larder&endpoint=" + endpoint
}

// FakeGCS starts an emulator of Google Cloud Storage, and returns the URL of an empty bucket.
func FakeGCS(t testing.TB, ip string) (gcs *rig.Process, url string) {
	port := FreePort()
	endpoint := "http://" + ip + ":" + port
	buckets := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(buckets, "cache"), 0o700))
	gcs = rig.Start(t, "fake-gcs-server", "-scheme", "http", "-host", ip, "-port", port, "-external-url", endpoint,
		"-backend", "memory", "-data", buckets, "-log-level", "error")
	AwaitPort(t, ip, port)
	require.Equal(t, http.StatusOK, rig.NewClient(t, endpoint).Get("/storage/v1/b/cache").Status)
	return gcs, "gs://cache/larder?endpoint=" + endpoint
}
