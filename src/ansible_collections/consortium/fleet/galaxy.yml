namespace: consortium
name: fleet
version: 0.1.0
description: Run playbooks on the hosts of a Consortium server.
readme: README.md
authors: [The Consortium project]
