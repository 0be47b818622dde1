//! Hand-off to other processes and devices.
