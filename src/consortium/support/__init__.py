"""Small pieces that the agent, the server and the client all need."""
