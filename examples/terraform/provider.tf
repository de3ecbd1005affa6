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

  # A service that is missing here is called at Amazon. keepq has no IAM, and refuses its calls.
  endpoints {
    events = var.endpoint
    iam    = var.endpoint
    lambda = var.endpoint
    sns    = var.endpoint
    sqs    = var.endpoint
    sts    = var.endpoint
  }

  default_tags {
    tags = { stage = var.stage }
  }
}

data "aws_caller_identity" "current" {}
