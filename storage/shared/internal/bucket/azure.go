package bucket

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
)

const azureKeyVariable = "AZURE_STORAGE_KEY"

var azureAccount = regexp.MustCompile(`^[a-z0-9]{3,24}$`)

// azureService is a container of Azure Blob Storage. Its objects are block blobs, which show only when complete.
type azureService struct {
	container *container.Client
}

func newAzure(_ context.Context, at location) (service, error) {
	account := at.options.Get("account")
	if !azureAccount.MatchString(account) {
		return nil, errors.New("add ?account=NAME, with the name of the storage account: 3 to 24 small letters and digits")
	}
	endpoint := cmp.Or(at.endpoint, "https://"+account+".blob.core.windows.net")
	client, err := newContainerClient(account, endpoint+"/"+at.bucket)
	return azureService{container: client}, err
}

func newContainerClient(account, url string) (*container.Client, error) {
	var options container.ClientOptions
	options.Retry = policy.RetryOptions{RetryDelay: firstRetryDelay, MaxRetryDelay: maxRetryDelay}

	if key := strings.TrimSpace(os.Getenv(azureKeyVariable)); key != "" {
		login, err := container.NewSharedKeyCredential(account, key)
		if err != nil {
			return nil, fmt.Errorf("%s is not an account key: %w", azureKeyVariable, err)
		}
		return container.NewClientWithSharedKeyCredential(url, login, &options)
	}

	if !strings.HasPrefix(url, "https://") {
		return nil, fmt.Errorf("an endpoint without HTTPS needs the account's key in %s", azureKeyVariable)
	}
	// The authority comes from the pod's own environment, and may be a private cloud's.
	identity, err := azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{
		DisableInstanceDiscovery: true,
	})
	if err != nil {
		return nil, err
	}
	return container.NewClient(url, identity, &options)
}

func (a azureService) open(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	options := &blob.DownloadStreamOptions{Range: blob.HTTPRange{Offset: offset}}
	reply, err := a.container.NewBlobClient(key).DownloadStream(ctx, options)
	return reply.Body, err
}

func (a azureService) size(ctx context.Context, key string) (int64, error) {
	reply, err := a.container.NewBlobClient(key).GetProperties(ctx, nil)
	return valueOf(reply.ContentLength), err
}

func (a azureService) list(ctx context.Context, keyPrefix string, visit func(Object)) error {
	options := &container.ListBlobsFlatOptions{Prefix: &keyPrefix, MaxResults: new(int32(pageSize))}
	pages := a.container.NewListBlobsFlatPager(options)
	for pages.More() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, item := range valueOf(page.Segment).BlobItems {
			about := valueOf(item.Properties)
			visit(Object{
				Name:     valueOf(item.Name),
				Size:     valueOf(about.ContentLength),
				Modified: valueOf(about.LastModified),
			})
		}
	}
	return nil
}

func (a azureService) put(ctx context.Context, key string, content []byte) error {
	_, err := a.container.NewBlockBlobClient(key).Upload(ctx, streaming.NopCloser(bytes.NewReader(content)), nil)
	return err
}

// upload stages the blocks itself, since the library's UploadStream reads on to the end after one has failed.
func (a azureService) upload(ctx context.Context, key string, content io.Reader, size int64) error {
	target := a.container.NewBlockBlobClient(key)
	var blocks []string
	err := inParts(content, size, func(part []byte) error {
		id := base64.StdEncoding.EncodeToString([]byte(rand.Text()))
		blocks = append(blocks, id)
		_, err := target.StageBlock(ctx, id, streaming.NopCloser(bytes.NewReader(part)), nil)
		return err
	})
	if err != nil {
		return err
	}

	_, err = target.CommitBlockList(ctx, blocks, nil)
	if bloberror.HasCode(err, bloberror.InvalidBlockList) {
		// Of two uploads of one blob, the first to end drops the blocks of the other.
		if stored, sizeErr := a.size(ctx, key); sizeErr == nil && stored == size {
			return nil
		}
	}
	return err
}

func (a azureService) remove(ctx context.Context, key string) error {
	_, err := a.container.NewBlobClient(key).Delete(ctx, nil)
	return err
}

func (azureService) explain(err error) error {
	answer, answered := errors.AsType[*azcore.ResponseError](err)
	switch {
	case !answered:
		return err
	case bloberror.HasCode(err, bloberror.BlobNotFound):
		return ErrAbsent
	case bloberror.HasCode(err, bloberror.InvalidRange):
		return errPastTheEnd
	default:
		return fmt.Errorf("the storage account answered %d %s", answer.StatusCode, answer.ErrorCode)
	}
}

// valueOf reads a field that an answer may lack.
func valueOf[T any](field *T) (value T) {
	if field != nil {
		value = *field
	}
	return value
}
