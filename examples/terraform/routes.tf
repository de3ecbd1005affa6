resource "aws_sns_topic" "orders" {
  name                        = "orders.fifo"
  fifo_topic                  = true
  content_based_deduplication = true
}

resource "aws_sns_topic_subscription" "orders" {
  topic_arn            = aws_sns_topic.orders.arn
  protocol             = "sqs"
  endpoint             = aws_sqs_queue.orders.arn
  raw_message_delivery = true
  filter_policy_scope  = "MessageBody"
  filter_policy        = jsonencode({ shop = var.shops })
}

resource "aws_cloudwatch_event_bus" "shop" {
  name = "shop"
}

resource "aws_cloudwatch_event_rule" "placed" {
  name           = "placed"
  event_bus_name = aws_cloudwatch_event_bus.shop.name
  event_pattern = jsonencode({
    detail-type = ["OrderPlaced"]
    detail      = { shop = var.shops }
  })
}

resource "aws_cloudwatch_event_target" "orders" {
  event_bus_name = aws_cloudwatch_event_bus.shop.name
  rule           = aws_cloudwatch_event_rule.placed.name
  target_id      = "orders"
  arn            = aws_sqs_queue.orders.arn
  input_path     = "$.detail"

  sqs_target {
    message_group_id = "orders"
  }
}

output "topic_arn" {
  value = aws_sns_topic.orders.arn
}
