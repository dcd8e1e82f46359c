//! Plain aligned tables.

use comfy_table::{CellAlignment, Table, presets};

use crate::text;

/// A heading that starts with `<` is over text, which goes to the left. The rest are over numbers.
pub fn table(
    headings: &[&str],
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(headings.iter().map(|heading| heading.trim_start_matches('<')));
    for row in rows {
        table.add_row(Vec::from_iter(row.into_iter().map(|cell| text::plain(&cell))));
    }
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((2, 0));
        let is_text = heading.starts_with('<');
        column.set_cell_alignment(if is_text { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt() + "\n"
}

/// The first `top` rows under a title, or nothing if there are none.
pub fn section<R: IntoIterator<Item = String>>(
    title: &str,
    headings: &[&str],
    rows: impl ExactSizeIterator<Item = R>,
    top: usize,
) -> String {
    match rows.len() {
        0 => String::new(),
        all => format!("{title}\n{}{}", table(headings, rows.take(top)), remainder(all, top)),
    }
}

/// Says how many rows a table of `shown` rows has left out.
pub fn remainder(all: usize, shown: usize) -> String {
    match all.saturating_sub(shown) {
        0 => String::new(),
        more => format!("  and {} more (--top N shows them)\n", text::count(more as u64)),
    }
}
