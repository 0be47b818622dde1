//! Read-only weight files.
