"""What a capability's author imports: `agents`, `options` and `signal_exceptions`."""
