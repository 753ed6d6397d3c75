//! A finished picture, and ways to join several.

use rheplicant::escape;

/// A picture that needs no other file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Figure {
    /// In pixels.
    pub(crate) size: [u32; 2],
    /// SVG elements.
    pub(crate) body: String,
}

impl Figure {
    /// The picture as an SVG document, on white.
    pub fn svg(&self) -> String {
        let [width, height] = self.size;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\"><rect width=\"{width}\" height=\"{height}\" \
             fill=\"#fff\"/>\n{}</svg>\n",
            self.body
        )
    }

    /// Figures side by side, with their feet level.
    pub fn row(figures: impl IntoIterator<Item = Figure>) -> Self {
        let figures: Vec<_> = figures.into_iter().collect();
        let height = figures.iter().map(|figure| figure.size[1]).max().unwrap_or(0);
        figures.iter().fold(Self::default(), |row, figure| {
            let corner = [row.size[0], height - figure.size[1]];
            row.with(figure, corner)
        })
    }

    /// Figures one above the other, with their left edges level.
    pub fn column(figures: impl IntoIterator<Item = Figure>) -> Self {
        figures.into_iter().fold(Self::default(), |column, figure| {
            let corner = [0, column.size[1]];
            column.with(&figure, corner)
        })
    }

    fn with(self, other: &Self, [x, y]: [u32; 2]) -> Self {
        let size = [self.size[0].max(x + other.size[0]), self.size[1].max(y + other.size[1])];
        Self {
            size,
            body: format!("{}<g transform=\"translate({x} {y})\">{}</g>\n", self.body, other.body),
        }
    }

    /// Coloured squares with their names, wrapped to `width` pixels.
    pub(crate) fn legend(entries: &[(String, [u8; 3])], left: u32, width: u32) -> Self {
        const LINE: u32 = 18;
        let (mut body, mut x, mut y) = (String::new(), left, 0);
        for (name, [red, green, blue]) in entries {
            let name = crate::scale::shortened(name);
            let length = 28 + 7 * name.chars().count() as u32;
            if x > left && x + length > width {
                (x, y) = (left, y + LINE);
            }
            body += &format!(
                "<rect x=\"{x}\" y=\"{}\" width=\"11\" height=\"11\" \
                 fill=\"rgb({red},{green},{blue})\"/><text x=\"{}\" y=\"{}\" \
                 font-family=\"sans-serif\" font-size=\"12\">{}</text>",
                y + 4,
                x + 16,
                y + 14,
                escape(&name)
            );
            x += length;
        }
        Self { size: [width, if entries.is_empty() { 0 } else { y + LINE }], body }
    }
}
