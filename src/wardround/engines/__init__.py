"""Ways to carry messages between the coordinator and the sites."""
