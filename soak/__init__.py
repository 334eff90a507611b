"""Real processes under mixed tasks, cut links and kills, judged by what happened on the host."""
