//! The stores that the Linux kernel provides.
