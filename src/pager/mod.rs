//! Keeps the resident part of a large model under a byte budget.
