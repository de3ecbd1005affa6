variable "stage" {
  description = "A tag on every resource, and a variable of the function"
  type        = string
  default     = "trial"
}

variable "visibility_timeout_seconds" {
  description = "How long an order stays hidden after a failed attempt"
  type        = number
  default     = 60
}

variable "minimum_total" {
  description = "The mapping drops orders with a smaller total"
  type        = number
  default     = 10
}

variable "shops" {
  description = "The shops whose orders the topic and the bus let through"
  type        = list(string)
  default     = ["north"]
}
