package bucket

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5" //nolint:gosec // S3's protocol asks for it.
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
)

// abortTimeout bounds the clean-up after a failed upload.
const abortTimeout = 2 * time.Second

// aclRefusals are how stores answer an ACL that they do not know, or that the caller may not set.
var aclRefusals = []int{http.StatusBadRequest, http.StatusForbidden, http.StatusNotImplemented}

// s3Service is Amazon S3, or another store with its API.
type s3Service struct {
	client     *s3.Client
	bucket     *string
	refusesACL atomic.Bool
}

func newS3(ctx context.Context, at location) (service, error) {
	pathStyle, err := strconv.ParseBool(cmp.Or(at.options.Get("path-style"), strconv.FormatBool(at.endpoint != "")))
	if err != nil {
		return nil, errors.New("path-style must be true or false")
	}
	region := cmp.Or(at.options.Get("region"), os.Getenv("AWS_REGION"), "us-east-1")
	settings, err := config.LoadDefaultConfig(ctx, config.WithRegion(region), config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, err
	}

	client := s3.NewFromConfig(settings, func(o *s3.Options) {
		if at.endpoint != "" {
			o.BaseEndpoint = &at.endpoint
		}
		o.UsePathStyle = pathStyle
		// Many other stores refuse the checksums that Amazon's library adds by default.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) {
			o.MaxBackoff = maxRetryDelay
			o.RateLimiter = ratelimit.None
		})
	})
	return &s3Service{client: client, bucket: &at.bucket}, nil
}

func (s *s3Service) open(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	request := &s3.GetObjectInput{Bucket: s.bucket, Key: &key}
	if offset > 0 {
		request.Range = new(rangeFrom(offset))
	}
	reply, err := s.client.GetObject(ctx, request)
	if err != nil {
		return nil, err
	}
	return reply.Body, nil
}

func (s *s3Service) size(ctx context.Context, key string) (int64, error) {
	reply, err := s.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: s.bucket, Key: &key})
	if err != nil {
		return 0, err
	}
	return aws.ToInt64(reply.ContentLength), nil
}

func (s *s3Service) list(ctx context.Context, keyPrefix string, visit func(Object)) error {
	request := &s3.ListObjectsV2Input{Bucket: s.bucket, Prefix: &keyPrefix, MaxKeys: aws.Int32(pageSize)}
	pages := s3.NewListObjectsV2Paginator(s.client, request)
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, o := range page.Contents {
			visit(Object{Name: aws.ToString(o.Key), Size: aws.ToInt64(o.Size), Modified: aws.ToTime(o.LastModified)})
		}
	}
	return nil
}

func (s *s3Service) put(ctx context.Context, key string, content []byte) error {
	return s.withACL(func(acl types.ObjectCannedACL) error {
		_, err := s.client.PutObject(ctx, &s3.PutObjectInput{
			Bucket:     s.bucket,
			Key:        &key,
			ACL:        acl,
			Body:       bytes.NewReader(content),
			ContentMD5: md5Of(content),
		})
		return err
	})
}

// withACL creates an object that the bucket's owner controls, which another account's bucket may demand.
// Once the store has refused that and has taken an object with no ACL, none is sent any more.
func (s *s3Service) withACL(create func(types.ObjectCannedACL) error) error {
	if s.refusesACL.Load() {
		return create("")
	}
	err := create(types.ObjectCannedACLBucketOwnerFullControl)
	if !slices.Contains(aclRefusals, s3Status(err)) {
		return err
	}
	if err := create(""); err != nil {
		return err
	}
	s.refusesACL.Store(true)
	return nil
}

func (s *s3Service) upload(ctx context.Context, key string, content io.Reader, size int64) error {
	var started *s3.CreateMultipartUploadOutput
	err := s.withACL(func(acl types.ObjectCannedACL) (err error) {
		request := &s3.CreateMultipartUploadInput{Bucket: s.bucket, Key: &key, ACL: acl}
		started, err = s.client.CreateMultipartUpload(ctx, request)
		return err
	})
	if err != nil {
		return err
	}

	upload := s3Upload{service: s, key: &key, id: started.UploadId}
	err = inParts(content, size, func(part []byte) error { return upload.add(ctx, part) })
	if err == nil {
		err = upload.complete(ctx)
	}
	if err != nil {
		upload.abort(ctx)
	}
	return err
}

func (s *s3Service) remove(ctx context.Context, key string) error {
	_, err := s.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: s.bucket, Key: &key})
	return err
}

func (*s3Service) explain(err error) error {
	answer, answered := errors.AsType[smithy.APIError](err)
	if !answered || !isFromS3(err) {
		return err
	}
	switch code := answer.ErrorCode(); code {
	case "NoSuchKey", "NotFound":
		return ErrAbsent
	case "InvalidRange":
		return errPastTheEnd
	default:
		return fmt.Errorf("S3 answered %d %s: %s", s3Status(err), code, answer.ErrorMessage())
	}
}

// isFromS3 tells an answer of S3 from one of STS, which the library asks for a login on the way.
func isFromS3(err error) bool {
	outer, isOperation := errors.AsType[*smithy.OperationError](err)
	if !isOperation {
		return false
	}
	_, nested := errors.AsType[*smithy.OperationError](outer.Err)
	return !nested
}

// s3Status is zero if no answer came.
func s3Status(err error) int {
	if answer, answered := errors.AsType[*awshttp.ResponseError](err); answered {
		return answer.HTTPStatusCode()
	}
	return 0
}

func md5Of(content []byte) *string {
	sum := md5.Sum(content) //nolint:gosec // A bucket with Object Lock demands it.
	return new(base64.StdEncoding.EncodeToString(sum[:]))
}

// s3Upload is a multipart upload that has been started.
type s3Upload struct {
	service *s3Service
	key     *string
	id      *string
	parts   []types.CompletedPart
}

func (u *s3Upload) add(ctx context.Context, part []byte) error {
	number := int32(len(u.parts) + 1) //nolint:gosec // S3 refuses a part after maxParts.
	reply, err := u.service.client.UploadPart(ctx, &s3.UploadPartInput{
		Bucket:     u.service.bucket,
		Key:        u.key,
		UploadId:   u.id,
		PartNumber: &number,
		Body:       bytes.NewReader(part),
		ContentMD5: md5Of(part),
	})
	if err != nil {
		return err
	}
	u.parts = append(u.parts, types.CompletedPart{PartNumber: &number, ETag: reply.ETag})
	return nil
}

func (u *s3Upload) complete(ctx context.Context) error {
	_, err := u.service.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
		Bucket:          u.service.bucket,
		Key:             u.key,
		UploadId:        u.id,
		MultipartUpload: &types.CompletedMultipartUpload{Parts: u.parts},
	})
	return err
}

// abort frees the parts. If it fails, the bucket's rule for unfinished uploads does.
func (u *s3Upload) abort(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
	defer cancel()
	request := &s3.AbortMultipartUploadInput{Bucket: u.service.bucket, Key: u.key, UploadId: u.id}
	_, _ = u.service.client.AbortMultipartUpload(ctx, request)
}
