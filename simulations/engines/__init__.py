"""The engines that run a scenario's nodes. All run the same apps, and give the same weights."""
