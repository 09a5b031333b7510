"""Whatever yields an operator or an implementation: tables, `--impl`, OpInfo and the peers."""
