//! The persistent tensor cache. `docs/warm-start.md` describes it and its format.
//!
//! `format` knows the fixed bytes of the file and `index` the JSON between them. `site` is the
//! cache's name in its directory, and `staging` a new file on its way to that name. The rest are the
//! stages that users see: `start`, then `cold` and `draft`, and at last `cache`.

mod cache;
mod cold;
mod draft;
mod format;
mod index;
mod site;
mod staging;
mod start;

pub use cache::WarmCache;
pub use cold::Cold;
pub use draft::Draft;
pub use start::{Builder, Reason, Start, Verify};
