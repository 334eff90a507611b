"""Several servers on one database. A lone server runs none of this.

Three rules make the single server's logic hold for many:

1. A node commits only while its row in `nodes` exists. Deleting the row fences it for good.
2. One node holds each agent, and runs all its tasks. Moving an agent is a restart in small: the
   old holder stops, and the new one takes the tasks up from the database.
3. The oldest node leads. It alone changes users, invites, jobs, schedules and uploads.

Every other node learns of a change by reading the database. The bus only says when to look, and
carries calls to the node that can answer them.
"""
