"""The one way in which a producer, such as a topic or a bus, delivers to targets."""
