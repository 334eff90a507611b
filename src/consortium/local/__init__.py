"""The commands of the server's own machine: they run a server, or work on its data folder."""
