"""Rules as pure functions and state machines. No I/O; time is an argument."""
