"""The file logic that hosts and the CLI share. It blocks, so it runs through `threads`."""
