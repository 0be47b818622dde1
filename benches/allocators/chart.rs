//! The README's chart: one panel of bars for each headline workload.

use std::fmt::Write;

use crate::{
    churn,
    report::{Table, figure},
    threads,
};

const PANELS: [&str; 4] = [churn::SMALL, churn::TENSOR, threads::CHURN, threads::HAND_OVER];
const PANEL_WIDTH: usize = 400;
const PANEL_HEIGHT: usize = 170;
const BAR_LENGTH: f64 = 250.0;

/// The SVG, if `tables` have all of its rows.
pub fn draw(tables: &[(&str, Table)]) -> Option<String> {
    let (width, height) = (2 * PANEL_WIDTH, 2 * PANEL_HEIGHT + 44);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#24292f">
<rect width="{width}" height="{height}" rx="6" fill="#fff"/>
<text x="16" y="26" fill="#57606a">Nanoseconds per allocation or free. Shorter is better. Each panel has its own scale.</text>
"##
    );
    for (index, title) in PANELS.into_iter().enumerate() {
        let (table, row) = tables.iter().find_map(|(_, table)| {
            Some((table, table.rows.iter().find(|row| row.title == title)?))
        })?;
        let (x, y) = (16 + index % 2 * PANEL_WIDTH, 58 + index / 2 * PANEL_HEIGHT);
        let title = title.replace('`', "");
        writeln!(svg, r#"<text x="{x}" y="{y}" font-weight="bold">{title}</text>"#).ok()?;
        let longest = row.values.iter().copied().fold(0.0, f64::max);
        let mut bars: Vec<_> = table.columns.iter().zip(&row.values).collect();
        bars.sort_by(|a, b| a.1.total_cmp(b.1));
        for (place, (&name, &value)) in bars.into_iter().enumerate() {
            let (left, top) = (x + 72, y + 10 + place * 22);
            let (length, baseline) = (value / longest * BAR_LENGTH, top + 13);
            let colour = if name == "stowage" { "#0969da" } else { "#afb8c1" };
            writeln!(
                svg,
                r#"<text x="{x}" y="{baseline}">{name}</text><rect x="{left}" y="{top}" width="{length:.1}" height="16" fill="{colour}"/><text x="{:.1}" y="{baseline}">{}</text>"#,
                left as f64 + length + 6.0,
                figure(value),
            )
            .ok()?;
        }
    }
    Some(svg + "</svg>\n")
}
