import java.net.URI;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import software.amazon.awssdk.auth.credentials.EnvironmentVariableCredentialsProvider;
import software.amazon.awssdk.core.SdkBytes;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.sqs.SqsAsyncClient;
import software.amazon.awssdk.services.sqs.SqsClient;
import software.amazon.awssdk.services.sqs.model.*;

/** Stories for the AWS SDK for Java v2. The client checks the MD5 of bodies and attributes. */
public class Stories {
    static final String TEXT = "a+b <c> & \"ü\" 😀\r\n";
    static final URI ENDPOINT = URI.create(System.getenv("ENDPOINT"));
    static final Map<String, MessageAttributeValue> ATTRIBUTES = Map.of(
        "blob", MessageAttributeValue.builder().dataType("Binary.gif")
            .binaryValue(SdkBytes.fromByteArray(new byte[] {0, -1, -128, 10, -5})).build(),
        "Text", MessageAttributeValue.builder().dataType("String").stringValue(TEXT).build(),
        "price", MessageAttributeValue.builder().dataType("Number").stringValue("1.5").build());
    static final SqsClient sqs = SqsClient.builder()
        .endpointOverride(ENDPOINT)
        .region(Region.US_EAST_1)
        .credentialsProvider(EnvironmentVariableCredentialsProvider.create())
        .build();

    public static void main(String[] arguments) throws Exception {
        String story = arguments[0];
        String queue = sqs.createQueue(r -> r.queueName(story)).queueUrl();
        Stories.class.getDeclaredMethod(story, String.class).invoke(null, queue);
    }

    static void batches(String queue) {
        var entries = IntStream.range(0, 10)
            .mapToObj(n -> SendMessageBatchRequestEntry.builder()
                .id("m" + n).messageBody(n == 9 ? "\0" : n + TEXT).messageAttributes(ATTRIBUTES).build())
            .toList();
        var sent = sqs.sendMessageBatch(r -> r.queueUrl(queue).entries(entries));
        same(9, sent.successful().size());
        same("InvalidMessageContents", sent.failed().get(0).code());

        var messages = receive(queue, 60, 0);
        same(IntStream.range(0, 9).mapToObj(n -> n + TEXT).toList(),
            messages.stream().map(Message::body).sorted().toList());
        var handles = messages.stream()
            .map(m -> DeleteMessageBatchRequestEntry.builder()
                .id(m.messageId()).receiptHandle(m.receiptHandle()).build())
            .toList();
        same(9, sqs.deleteMessageBatch(r -> r.queueUrl(queue).entries(handles)).successful().size());
    }

    static void heartbeats(String queue) {
        sqs.sendMessage(r -> r.queueUrl(queue).messageBody(TEXT));
        String handle = receive(queue, 3, 0).get(0).receiptHandle();
        for (int beat = 0; beat < 4; beat++) {
            sqs.changeMessageVisibility(r -> r.queueUrl(queue).receiptHandle(handle).visibilityTimeout(30));
            same(List.of(), receive(queue, 60, 1));
        }
        sqs.changeMessageVisibility(r -> r.queueUrl(queue).receiptHandle(handle).visibilityTimeout(0));
        same(1, receive(queue, 60, 5).size());
    }

    static void binaryAttributes(String queue) {
        sqs.sendMessage(r -> r.queueUrl(queue).messageBody(TEXT).messageAttributes(ATTRIBUTES));
        same(ATTRIBUTES, receive(queue, 0, 0).get(0).messageAttributes());

        // The checksum covers only the attributes that were asked for.
        var part = sqs.receiveMessage(r -> r.queueUrl(queue).messageAttributeNames("blob"));
        same(Map.of("blob", ATTRIBUTES.get("blob")), part.messages().get(0).messageAttributes());
    }

    static void numbersKeepTheirChecksum(String queue) {
        for (String number : List.of("001.500", "1e3", "-0.0")) {
            var value = MessageAttributeValue.builder().dataType("Number").stringValue(number).build();
            sqs.sendMessage(r -> r.queueUrl(queue).messageBody(TEXT).messageAttributes(Map.of("n", value)));
        }
        same(3, receive(queue, 60, 0).size());
    }

    static void asyncBatchManager(String queue) {
        try (var client = SqsAsyncClient.builder()
                .endpointOverride(ENDPOINT)
                .region(Region.US_EAST_1)
                .credentialsProvider(EnvironmentVariableCredentialsProvider.create())
                .build();
             var manager = client.batchManager()) {
            IntStream.range(0, 10)
                .mapToObj(n -> manager.sendMessage(r -> r.queueUrl(queue).messageBody(n + TEXT)))
                .toList()
                .forEach(sent -> sent.join());
        }
        same(10, receive(queue, 60, 0).size());
    }

    static void typedErrors(String queue) {
        fails(QueueDoesNotExistException.class, "AWS.SimpleQueueService.NonExistentQueue",
            () -> sqs.getQueueUrl(r -> r.queueName("none")));
        fails(QueueNameExistsException.class, "QueueAlreadyExists",
            () -> sqs.createQueue(r -> r.queueName("typedErrors")
                .attributes(Map.of(QueueAttributeName.DELAY_SECONDS, "5"))));
        fails(ReceiptHandleIsInvalidException.class, "ReceiptHandleIsInvalid",
            () -> sqs.deleteMessage(r -> r.queueUrl(queue).receiptHandle("bad")));
        fails(EmptyBatchRequestException.class, "AWS.SimpleQueueService.EmptyBatchRequest",
            () -> sqs.sendMessageBatch(r -> r.queueUrl(queue).entries(List.of())));
    }

    static List<Message> receive(String queue, int hideSeconds, int waitSeconds) {
        return sqs.receiveMessage(r -> r.queueUrl(queue).maxNumberOfMessages(10)
            .messageAttributeNames("All").visibilityTimeout(hideSeconds).waitTimeSeconds(waitSeconds))
            .messages();
    }

    static void fails(Class<? extends SqsException> type, String code, Runnable call) {
        try {
            call.run();
        } catch (SqsException error) {
            same(type, error.getClass());
            same(code, error.awsErrorDetails().errorCode());
            return;
        }
        throw new AssertionError("no " + type.getSimpleName());
    }

    static void same(Object wanted, Object got) {
        if (!wanted.equals(got)) throw new AssertionError("wanted " + wanted + ", got " + got);
    }
}
