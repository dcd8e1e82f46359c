//! Plain aligned tables.

use comfy_table::{CellAlignment, Table, presets};
use console::measure_text_width;

use crate::text;

/// No column of text is cut to less.
const NARROWEST: usize = 16;
const GAP: usize = 2;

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
        column.set_padding((GAP as u16, 0));
        let is_text = heading.starts_with('<');
        column.set_cell_alignment(if is_text { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt() + "\n"
}

/// The same within `width` columns, for which the longest texts lose their middles.
pub fn fitted(headings: &[&str], rows: &[Vec<String>], width: usize) -> String {
    let rows =
        Vec::from_iter(rows.iter().map(|row| Vec::from_iter(row.iter().map(|it| text::plain(it)))));
    let widest = |(at, heading): (usize, &&str)| {
        let cells = rows.iter().map(|row| &*row[at]).chain([heading.trim_start_matches('<')]);
        cells.map(measure_text_width).max().unwrap_or(0)
    };
    let mut widths = Vec::from_iter(headings.iter().enumerate().map(widest));
    for _ in width..widths.iter().map(|it| it + GAP).sum() {
        let texts = widths.iter_mut().zip(headings).filter(|(_, it)| it.starts_with('<'));
        if let Some(longest) = texts.map(|(width, _)| width).max().filter(|it| **it > NARROWEST) {
            *longest -= 1;
        }
    }
    table(
        headings,
        rows.iter().map(|row| row.iter().zip(&widths).map(|(it, &most)| text::elided(it, most))),
    )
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
        all => format!(
            "{title}\n{}{}",
            table(headings, rows.take(top)),
            remainder(all.saturating_sub(top))
        ),
    }
}

/// Says how many rows a table has left out.
pub fn remainder(left_out: usize) -> String {
    match left_out {
        0 => String::new(),
        more => format!("  and {} more (--top N shows them)\n", text::count(more as u64)),
    }
}
