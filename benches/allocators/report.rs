//! Tables of results, and their places in `docs/performance.md`.

use std::{fmt, fs, path::Path};

pub struct Table {
    /// What the figures are, which heads the first column.
    pub unit: &'static str,
    pub columns: Vec<&'static str>,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub title: String,
    /// One for each of the first columns. The others do not apply.
    pub values: Vec<f64>,
    target: String,
}

impl Table {
    pub fn new(unit: &'static str, columns: &[&'static str]) -> Self {
        Self { unit, columns: columns.to_vec(), rows: Vec::new() }
    }

    pub fn row(&mut self, title: &str, values: Vec<f64>) -> &mut Self {
        self.rows.push(Row { title: title.into(), values, target: String::new() });
        self
    }

    /// Judges the latest row.
    pub fn target(&mut self, goal: &str, result: f64, met: bool) {
        let verdict = if met { "met" } else { "**missed**" };
        self.rows.last_mut().unwrap().target = format!("{goal}: {result:.2}, {verdict}");
    }

    /// Judges the latest row: the first column is at most `factor` times the least of `peers`.
    pub fn at_most(&mut self, factor: f64, peers: &[&str]) {
        let values = &self.rows.last().unwrap().values;
        let chosen = self.columns.iter().zip(values).filter(|(name, _)| peers.contains(name));
        let ratio = values[0] / chosen.map(|(_, &value)| value).fold(f64::INFINITY, f64::min);
        let peers = if peers.len() > 2 { "the best peer".into() } else { peers.join(" and ") };
        self.target(&format!("≤ {factor} × {peers}"), ratio, ratio <= factor);
    }
}

/// About three significant digits.
pub fn figure(value: f64) -> String {
    let decimals = match value {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let judged = self.rows.iter().any(|row| !row.target.is_empty());
        let (head, rule) = if judged { (" Target |", "---|") } else { ("", "") };
        writeln!(f, "| {} | {} |{head}", self.unit, self.columns.join(" | "))?;
        writeln!(f, "|---|{}{rule}", "--:|".repeat(self.columns.len()))?;
        for row in &self.rows {
            let mut cells: Vec<_> = row.values.iter().copied().map(figure).collect();
            cells.resize(self.columns.len(), String::new());
            cells.extend(judged.then(|| row.target.clone()));
            writeln!(f, "| {} | {} |", row.title, cells.join(" | "))?;
        }
        Ok(())
    }
}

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
    if let Some(chart) = crate::chart::draw(tables) {
        fs::write(docs.join("performance.svg"), chart).unwrap();
    }
}
