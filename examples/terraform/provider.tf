terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.46"
    }
  }
}

variable "endpoint" {
  description = "The address of the keepq server"
  type        = string
  default     = "http://127.0.0.1:9324"

  validation {
    condition     = can(regex("^https?://.", var.endpoint))
    error_message = "The endpoint must be an http or https URL. An empty one would mean Amazon."
  }
}

provider "aws" {
  region                  = "us-east-1"
  skip_metadata_api_check = true
  s3_use_path_style       = true

  # Given an account id, the provider would ask for a bucket's tags at the host ACCOUNT.127.0.0.1.
  skip_credentials_validation = true
  skip_requesting_account_id  = true

  # A service that is missing here is called at Amazon.
  endpoints {
    cloudwatch = var.endpoint
    events     = var.endpoint
    iam        = var.endpoint
    kms        = var.endpoint
    lambda     = var.endpoint
    logs       = var.endpoint
    s3         = var.endpoint
    s3control  = var.endpoint
    sns        = var.endpoint
    sqs        = var.endpoint
    sts        = var.endpoint
  }

  default_tags {
    tags = { stage = var.stage }
  }
}

data "aws_caller_identity" "current" {}
