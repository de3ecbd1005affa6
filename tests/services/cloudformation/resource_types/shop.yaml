# One of each type, wired as CDK would wire them.
Parameters:
  Extras: {Type: String, Default: "yes"}
Conditions:
  Extras: !Equals [!Ref Extras, "yes"]
Resources:
  Key:
    Type: AWS::KMS::Key
    Properties: {Description: orders, EnableKeyRotation: true}
  KeyAlias:
    Type: AWS::KMS::Alias
    Properties: {AliasName: alias/orders, TargetKeyId: !GetAtt Key.Arn}
  Orders:
    Type: AWS::SQS::Queue
    Properties: {KmsMasterKeyId: !GetAtt Key.Arn}
  Done: {Type: AWS::SQS::Queue}
  Seen: {Type: AWS::SQS::Queue}
  Table: {Type: AWS::DynamoDB::Table}
  Senders:
    Type: AWS::SQS::QueuePolicy
    Condition: Extras
    Properties:
      Queues: [!Ref Orders, !Ref Seen]
      PolicyDocument:
        Statement:
          - Effect: Allow
            Principal: {Service: [sns.amazonaws.com, events.amazonaws.com, s3.amazonaws.com]}
            Action: sqs:SendMessage
            Resource: "*"
  Topic:
    Type: AWS::SNS::Topic
    Properties:
      DisplayName: Orders
      DeliveryStatusLogging: [{Protocol: lambda, SuccessFeedbackSampleRate: 5}]
      Subscription: [{Protocol: email, Endpoint: shop@example.com}]
  Subscription:
    Type: AWS::SNS::Subscription
    Properties:
      TopicArn: !Ref Topic
      Protocol: sqs
      Endpoint: !GetAtt Orders.Arn
      RawMessageDelivery: true
      FilterPolicyScope: MessageBody
      FilterPolicy: {price: [{numeric: [">", 1.50]}]}
      RedrivePolicy: {deadLetterTargetArn: !GetAtt Seen.Arn}
  Alerts:
    Type: AWS::SNS::Topic
    Properties:
      Subscription: [{Protocol: sqs, Endpoint: !GetAtt Seen.Arn}]
  Alerters:
    Type: AWS::SNS::TopicPolicy
    Properties:
      Topics: [!Ref Alerts]
      PolicyDocument:
        Statement:
          - {Effect: Allow, Principal: {Service: cloudwatch.amazonaws.com}, Action: sns:Publish, Resource: !Ref Alerts}
  Alarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt Orders.QueueName}]
      Statistic: Maximum
      Period: "60"
      EvaluationPeriods: 1
      Threshold: 100
      ComparisonOperator: GreaterThanThreshold
      AlarmActions: [!Ref Alerts, "arn:aws:automate:us-east-1:ec2:stop"]
  Role:
    Type: AWS::IAM::Role
    Properties:
      Path: /shop/
      AssumeRolePolicyDocument:
        Statement:
          - Effect: Allow
            Principal: {Service: [lambda.amazonaws.com, scheduler.amazonaws.com]}
            Action: sts:AssumeRole
      ManagedPolicyArns: ["arn:aws:iam::aws:policy/service-role/AWSLambdaBasicExecutionRole"]
      Policies:
        - PolicyName: table
          PolicyDocument: {Statement: {Effect: Allow, Action: "dynamodb:*", Resource: !GetAtt Table.Arn}}
  Consume:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: consume
      Roles: [!Ref Role]
      PolicyDocument: {Statement: {Effect: Allow, Action: "sqs:*", Resource: !GetAtt Orders.Arn}}
  Report:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Roles: [!Ref Role]
      PolicyDocument: {Statement: {Effect: Allow, Action: "sqs:SendMessage", Resource: !GetAtt Done.Arn}}
  Worker:
    Type: AWS::Lambda::Function
    Properties:
      Runtime: python3.12
      Handler: index.handler
      Timeout: 20
      Role: !GetAtt Role.Arn
      Environment: {Variables: {DONE: !Ref Done, SEEN: !Ref Seen}}
      Code:
        ZipFile: |
          import json, os, boto3
          sqs = boto3.client("sqs")
          def handler(event, context):
              if "Records" not in event:
                  return event
              try:
                  sqs.send_message(QueueUrl=os.environ["SEEN"], MessageBody="forbidden")
              except sqs.exceptions.ClientError:
                  sqs.send_message(QueueUrl=os.environ["DONE"], MessageBody=event["Records"][0]["body"])
  Mapping:
    Type: AWS::Lambda::EventSourceMapping
    Properties: {EventSourceArn: !GetAtt Orders.Arn, FunctionName: !Ref Worker}
  Destinations:
    Type: AWS::Lambda::EventInvokeConfig
    Condition: Extras
    Properties:
      FunctionName: !Ref Worker
      Qualifier: $LATEST
      MaximumRetryAttempts: 0
      DestinationConfig: {OnSuccess: {Destination: !GetAtt Done.Arn}}
  Retention:
    Type: Custom::LogRetention
    Properties:
      ServiceToken: unused
      LogGroupName: !Sub /aws/lambda/${Worker}
      RetentionInDays: 7
      RemovalPolicy: destroy
  Bus:
    Type: AWS::Events::EventBus
    Properties: {Name: shop, DeadLetterConfig: {Arn: !GetAtt Seen.Arn}}
  Partner:
    Type: AWS::Events::EventBusPolicy
    Condition: Extras
    Properties: {EventBusName: !Ref Bus, StatementId: partner, Action: events:PutEvents, Principal: "111111111111"}
  Rule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !GetAtt Bus.Arn
      EventPattern: {source: [till]}
      Targets:
        - {Id: worker, Arn: !GetAtt Worker.Arn, InputPath: $.detail}
        - {Id: table, Arn: !GetAtt Table.Arn}
  FromRule:
    Type: AWS::Lambda::Permission
    Condition: Extras
    Properties:
      FunctionName: !GetAtt Worker.Arn
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt Rule.Arn
  Group: {Type: AWS::Scheduler::ScheduleGroup}
  Schedule:
    Type: AWS::Scheduler::Schedule
    Properties:
      GroupName: !Ref Group
      ScheduleExpression: rate(1 day)
      StartDate: "2099-01-01T00:00:00.000Z"
      FlexibleTimeWindow: {Mode: OFF}
      Target: {Arn: !GetAtt Done.Arn, RoleArn: !GetAtt Role.Arn, Input: tick}
  Bucket:
    Type: AWS::S3::Bucket
    Properties:
      CorsConfiguration:
        CorsRules: [{AllowedOrigins: ["*"], AllowedMethods: [PUT], ExposedHeaders: [ETag], MaxAge: 60}]
      PublicAccessBlockConfiguration: {BlockPublicAcls: true}
      BucketEncryption:
        ServerSideEncryptionConfiguration: [{ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms"}}]
      LifecycleConfiguration: {Rules: [{Status: Enabled, ExpirationInDays: 1}]}
  Emptying:
    Type: Custom::S3AutoDeleteObjects
    Properties: {ServiceToken: unused, BucketName: !Ref Bucket}
  Notifications:
    Type: Custom::S3BucketNotifications
    Condition: Extras
    Properties:
      ServiceToken: unused
      BucketName: !Ref Bucket
      Managed: true
      NotificationConfiguration:
        EventBridgeConfiguration: {}
        QueueConfigurations:
          - QueueArn: !GetAtt Seen.Arn
            Events: ["s3:ObjectCreated:*", "s3:ObjectRestore:Post"]
            Filter: {Key: {FilterRules: [{Name: suffix, Value: .jpg}]}}
Outputs:
  RoleArn: {Value: !GetAtt Role.Arn}
  RoleId: {Value: !GetAtt Role.RoleId}
  RuleArn: {Value: !GetAtt Rule.Arn}
  ScheduleArn: {Value: !GetAtt Schedule.Arn}
  AlarmArn: {Value: !GetAtt Alarm.Arn}
  KeyArn: {Value: !GetAtt Key.Arn}
