"""The methods of `Pipeline`, by theme. Each file has both ends of its requests: the caller's and the owner's."""
