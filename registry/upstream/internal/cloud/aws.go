package cloud

import (
	"context"
	"encoding/base64"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ecr"
	"github.com/aws/smithy-go/logging"

	"github.com/larder/larder/registry/upstream/internal/credentials"
)

// ecrHost captures the FIPS mark, the region and the domain. The dual-stack hosts have "dkr-ecr".
var ecrHost = regexp.MustCompile(`^[0-9]{12}\.dkr[.-]ecr(-fips)?\.([a-z]+(?:-[a-z]+)+-[0-9]+)(\..+)$`)

// ecrRegistry is a private registry of Amazon ECR.
type ecrRegistry struct {
	region    string
	fips      bool
	dualStack bool
}

func parseECRHost(host string) (ecrRegistry, bool) {
	parts := ecrHost.FindStringSubmatch(host)
	if parts == nil || !slices.Contains(domains[ECR], parts[3]) {
		return ecrRegistry{}, false
	}
	return ecrRegistry{fips: parts[1] != "", region: parts[2], dualStack: strings.HasPrefix(parts[3], ".on.")}, true
}

// Load implements [credentials.Source]. The token is good for every registry of the region that the role may read.
func (r ecrRegistry) Load(ctx context.Context, _ string) (credentials.Answer, error) {
	// The pod's own region, if it has one, stays that of STS.
	settings, err := config.LoadDefaultConfig(ctx, config.WithDefaultRegion(r.region), config.WithLogger(logging.Nop{}))
	if err != nil {
		return credentials.Answer{}, ECR.failure(err)
	}
	client := ecr.NewFromConfig(settings, r.chooseEndpoint)
	reply, err := client.GetAuthorizationToken(ctx, &ecr.GetAuthorizationTokenInput{})
	if err != nil {
		return credentials.Answer{}, ECR.failure(err)
	}

	for _, data := range reply.AuthorizationData {
		login, err := base64.StdEncoding.DecodeString(aws.ToString(data.AuthorizationToken))
		username, token, hasBoth := strings.Cut(string(login), ":")
		if err == nil && hasBoth {
			return answer(username, token, aws.ToTime(data.ExpiresAt)), nil
		}
	}
	return credentials.Answer{}, ECR.failure(errors.New("its answer has no token"))
}

func (r ecrRegistry) chooseEndpoint(options *ecr.Options) {
	options.Region = r.region
	if options.BaseEndpoint != nil {
		return // The library refuses these options beside an endpoint from the environment.
	}
	if r.fips {
		options.EndpointOptions.UseFIPSEndpoint = aws.FIPSEndpointStateEnabled
	}
	if r.dualStack {
		options.EndpointOptions.UseDualStackEndpoint = aws.DualStackEndpointStateEnabled
	}
}
