package stories

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch/types"
)

// Reads each metric that COUNTED names, and compares it with what was counted.
func TestMetrics(t *testing.T) {
	options := client.Options()
	metrics := cloudwatch.New(cloudwatch.Options{
		Region: options.Region, BaseEndpoint: options.BaseEndpoint, Credentials: options.Credentials,
	})
	var counted map[string]float64
	if err := json.Unmarshal([]byte(os.Getenv("COUNTED")), &counted); err != nil {
		t.Fatal(err)
	}
	start, end := time.Now().Add(-30*time.Minute).Truncate(time.Minute), time.Now().Add(time.Minute)
	for asked, expected := range counted {
		words := strings.Fields(asked)
		dimensions := []types.Dimension{{Name: &words[2], Value: &words[3]}}
		metric := types.Metric{Namespace: &words[0], MetricName: &words[1], Dimensions: dimensions}
		stat := types.MetricStat{Metric: &metric, Stat: &words[4], Period: aws.Int32(3600)}
		result := must(metrics.GetMetricData(ctx, &cloudwatch.GetMetricDataInput{
			MetricDataQueries: []types.MetricDataQuery{{Id: aws.String("m"), MetricStat: &stat}},
			StartTime:         &start,
			EndTime:           &end,
		})).MetricDataResults[0]
		if !slices.Equal(result.Values, []float64{expected}) || !result.Timestamps[0].Equal(start) {
			t.Errorf("%s: got %v at %v, want %v", asked, result.Values, result.Timestamps, expected)
		}
	}

	_, err := metrics.SetAlarmState(ctx, &cloudwatch.SetAlarmStateInput{
		AlarmName: aws.String("none"), StateValue: types.StateValueOk, StateReason: aws.String("A test"),
	})
	if missing := new(types.ResourceNotFound); !errors.As(err, &missing) {
		t.Errorf("got %v, want ResourceNotFound", err)
	}
}
