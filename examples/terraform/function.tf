resource "aws_lambda_function" "fulfil" {
  function_name                  = "fulfil"
  runtime                        = "python3.12"
  handler                        = "app.handler"
  filename                       = "${path.module}/app.zip"
  source_code_hash               = filebase64sha256("${path.module}/app.zip")
  timeout                        = 10
  reserved_concurrent_executions = 5
  role                           = aws_iam_role.fulfil.arn

  environment {
    variables = { STAGE = var.stage, RECEIPTS = aws_s3_bucket.receipts.bucket }
  }

  depends_on = [aws_cloudwatch_log_group.fulfil, aws_iam_role_policy_attachment.queues]
}

resource "aws_lambda_event_source_mapping" "orders" {
  event_source_arn        = aws_sqs_queue.orders.arn
  function_name           = aws_lambda_function.fulfil.arn
  batch_size              = 5
  function_response_types = ["ReportBatchItemFailures"]

  filter_criteria {
    filter {
      pattern = jsonencode({ body = { total = [{ numeric = [">=", var.minimum_total] }] } })
    }
  }

  scaling_config {
    maximum_concurrency = 2
  }
}
