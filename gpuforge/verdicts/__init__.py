"""Says whether the code in some packages runs on a machine. These are pure functions of facts."""
