"""The enrolled agents: who they are, how they join, and how a target picks among them."""
