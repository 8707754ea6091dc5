//! A heat map, with every cell's value written in it.

use super::canvas::Canvas;
use super::panel::DrawnPanel;
use corvid_tasks::chart::Cell;

pub fn heat_map(title: &str, columns: &[String], rows: &[(String, Vec<Cell>)]) -> DrawnPanel {
    const ROW: f64 = 28.0;
    /// The narrowest cell has room for "−0.25". A grid of many columns grows wider than other
    /// panels instead.
    const NARROWEST: f64 = 32.0;
    let mut canvas = Canvas::sideways(rows.iter().map(|(name, _)| name), rows.len() as f64 * ROW);
    let width = ((canvas.width - canvas.left) / columns.len() as f64).clamp(NARROWEST, 90.0);
    canvas.width = (canvas.left + width * columns.len() as f64).round().max(canvas.width);
    let left = canvas.left;
    let centre = |column: usize| left + (column as f64 + 0.5) * width;
    for (column, name) in columns.iter().enumerate() {
        canvas.text("middle", [centre(column), canvas.bottom + 11.0], name);
    }
    for (row, (name, cells)) in rows.iter().enumerate() {
        let y = canvas.top + (row as f64 + 0.5) * ROW;
        canvas.row_name(y, name);
        for (column, Cell { text, heat }) in cells.iter().enumerate() {
            // The shade is pale enough for the text to be read on it.
            let (colour, strength) = (usize::from(*heat < 0.0), 0.05 + 0.5 * heat.abs());
            canvas.push(format!(r#"<g class="c{colour}" fill-opacity="{strength:.2}">"#));
            canvas.rectangle("solid", [centre(column) - width / 2.0, y - ROW / 2.0], [width, ROW]);
            canvas.push("</g>".into());
            canvas.text("middle", [centre(column), y], text);
        }
    }
    canvas.finish(title, 22.0)
}
