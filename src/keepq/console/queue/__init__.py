"""The pages of one queue."""

from keepq.console.page_requests import Page
from keepq.console.queue import creation, message, search, settings, summary

_QUEUE = "queues/{account}/{region}/{name}"

PAGES = [
    Page("GET", "queues/new", creation.show_form),
    Page("POST", "queues/new", creation.create),
    Page("GET", _QUEUE, summary.show),
    Page("GET", _QUEUE + "/presence", summary.show_presence),
    Page("GET", _QUEUE + "/groups", summary.show_groups),
    Page("GET", _QUEUE + "/messages", search.show),
    Page("GET", _QUEUE + "/matches", search.stream),
    Page("GET", _QUEUE + "/messages/{message_id}", message.show),
    Page("GET", _QUEUE + "/messages/{message_id}/body", message.download),
    Page("POST", _QUEUE + "/messages/{message_id}", message.resend),
    Page("GET", _QUEUE + "/dead-letters", search.show_failures),
    Page("POST", _QUEUE + "/redrive", search.redrive),
    Page("POST", _QUEUE + "/delete-messages", search.delete),
    Page("POST", _QUEUE + "/release", search.release),
    Page("GET", _QUEUE + "/send", message.show_send_form),
    Page("POST", _QUEUE + "/send", message.send),
    Page("GET", _QUEUE + "/settings", settings.show),
    Page("POST", _QUEUE + "/settings", settings.save),
    Page("POST", _QUEUE + "/purge", settings.purge),
    Page("POST", _QUEUE + "/delete", settings.delete),
]
