resource "aws_cloudwatch_log_group" "fulfil" {
  name              = "/aws/lambda/fulfil"
  retention_in_days = 7
}

resource "aws_cloudwatch_metric_alarm" "dead_letters" {
  alarm_name          = "orders-dead-letters"
  alarm_description   = "An order could not be fulfilled"
  namespace           = "AWS/SQS"
  metric_name         = "ApproximateNumberOfMessagesVisible"
  dimensions          = { QueueName = aws_sqs_queue.dead.name }
  statistic           = "Maximum"
  period              = 60
  evaluation_periods  = 1
  comparison_operator = "GreaterThanThreshold"
  threshold           = 0
  treat_missing_data  = "notBreaching"
}
