//! Puts the results in their places in `docs/performance.md`.

use std::{fs, path::Path};

use crate::{chart, report::Table};

/// Replaces what stands between `<!-- NAME -->` and `<!-- /NAME -->`, and redraws the chart if its
/// tables were measured.
pub fn publish(tables: &[(&str, Table)]) {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
    let mut page = fs::read_to_string(docs.join("performance.md")).unwrap();
    for (name, table) in tables {
        let (open, close) = (format!("<!-- {name} -->\n"), format!("<!-- /{name} -->"));
        let place = page.find(&open).zip(page.find(&close));
        let (start, end) = place.unwrap_or_else(|| panic!("the page has no place for `{name}`"));
        page.replace_range(start + open.len()..end, &format!("\n{table}\n"));
    }
    fs::write(docs.join("performance.md"), page).unwrap();
    if let Some(chart) = chart::draw(tables) {
        fs::write(docs.join("performance.svg"), chart).unwrap();
    }
}
