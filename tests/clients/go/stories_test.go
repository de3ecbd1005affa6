// Stories for the AWS SDK for Go v2. The client checks the MD5 of each body sent and received.
package stories

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"
)

const text = "a+b <c> & \"ü\" 😀\r\n"

var ctx = context.Background()
var client = newClient(os.Getenv("AWS_SECRET_ACCESS_KEY"))

func newClient(secret string) *sqs.Client {
	key := aws.Credentials{AccessKeyID: os.Getenv("AWS_ACCESS_KEY_ID"), SecretAccessKey: secret}
	return sqs.New(sqs.Options{
		Region:       "us-east-1",
		BaseEndpoint: aws.String(os.Getenv("ENDPOINT")),
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return key, nil
		}),
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newQueue(t *testing.T) *string {
	return must(client.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: aws.String(t.Name())})).QueueUrl
}

func receive(queue *string, hideSeconds, waitSeconds int32) []types.Message {
	return must(client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
		QueueUrl: queue, MaxNumberOfMessages: 10, MessageAttributeNames: []string{"All"},
		VisibilityTimeout: hideSeconds, WaitTimeSeconds: waitSeconds,
	})).Messages
}

func TestBatches(t *testing.T) {
	queue := newQueue(t)
	var entries []types.SendMessageBatchRequestEntry
	var bodies []string
	for n := range 10 {
		bodies = append(bodies, fmt.Sprint(n, text))
		entries = append(entries, types.SendMessageBatchRequestEntry{Id: aws.String(fmt.Sprint(n)), MessageBody: &bodies[n]})
	}
	entries[9].MessageBody = aws.String("\x00")
	sent := must(client.SendMessageBatch(ctx, &sqs.SendMessageBatchInput{QueueUrl: queue, Entries: entries}))
	if len(sent.Successful) != 9 || *sent.Failed[0].Code != "InvalidMessageContents" || !sent.Failed[0].SenderFault {
		t.Fatalf("sent %+v", sent)
	}

	var received []string
	var handles []types.DeleteMessageBatchRequestEntry
	for _, message := range receive(queue, 60, 0) {
		received = append(received, *message.Body)
		handles = append(handles, types.DeleteMessageBatchRequestEntry{Id: message.MessageId, ReceiptHandle: message.ReceiptHandle})
	}
	slices.Sort(received)
	deleted := must(client.DeleteMessageBatch(ctx, &sqs.DeleteMessageBatchInput{QueueUrl: queue, Entries: handles}))
	if !slices.Equal(received, bodies[:9]) || len(deleted.Successful) != 9 {
		t.Fatalf("received %q, deleted %+v", received, deleted)
	}
}

func TestHeartbeats(t *testing.T) {
	queue := newQueue(t)
	must(client.SendMessage(ctx, &sqs.SendMessageInput{QueueUrl: queue, MessageBody: aws.String(text)}))
	handle := receive(queue, 3, 0)[0].ReceiptHandle
	hide := func(seconds int32) {
		must(client.ChangeMessageVisibility(ctx, &sqs.ChangeMessageVisibilityInput{
			QueueUrl: queue, ReceiptHandle: handle, VisibilityTimeout: seconds,
		}))
	}
	for end := time.Now().Add(4 * time.Second); time.Now().Before(end); {
		hide(30)
		if len(receive(queue, 60, 1)) != 0 {
			t.Fatal("the message came back despite its heartbeat")
		}
	}
	hide(0)
	if len(receive(queue, 60, 5)) != 1 {
		t.Fatal("the released message did not come back")
	}
}

func TestBinaryAttributes(t *testing.T) {
	queue := newQueue(t)
	blob := []byte{0, 255, 128, 10, 251}
	must(client.SendMessage(ctx, &sqs.SendMessageInput{
		QueueUrl: queue, MessageBody: aws.String(text),
		MessageAttributes: map[string]types.MessageAttributeValue{
			"blob": {DataType: aws.String("Binary.gif"), BinaryValue: blob},
		},
	}))
	got := receive(queue, 60, 0)[0].MessageAttributes["blob"]
	if !bytes.Equal(got.BinaryValue, blob) || *got.DataType != "Binary.gif" {
		t.Fatalf("got %+v", got)
	}
}

func expect[T smithy.APIError](t *testing.T, err error, code string) {
	t.Helper()
	var typed T
	if !errors.As(err, &typed) || typed.ErrorCode() != code {
		t.Fatalf("wanted %T with code %s, got %v", typed, code, err)
	}
}

func TestTypedErrors(t *testing.T) {
	queue := newQueue(t)
	_, err := client.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: aws.String("none")})
	expect[*types.QueueDoesNotExist](t, err, "AWS.SimpleQueueService.NonExistentQueue")
	_, err = client.CreateQueue(ctx, &sqs.CreateQueueInput{
		QueueName: aws.String(t.Name()), Attributes: map[string]string{"DelaySeconds": "5"},
	})
	expect[*types.QueueNameExists](t, err, "QueueAlreadyExists")
	_, err = client.DeleteMessage(ctx, &sqs.DeleteMessageInput{QueueUrl: queue, ReceiptHandle: aws.String("bad")})
	expect[*types.ReceiptHandleIsInvalid](t, err, "ReceiptHandleIsInvalid")
	_, err = newClient("wrong").ListQueues(ctx, &sqs.ListQueuesInput{})
	expect[*smithy.GenericAPIError](t, err, "SignatureDoesNotMatch")
}
