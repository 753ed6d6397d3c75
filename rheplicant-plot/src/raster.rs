//! Matrices as pictures.

use base64::Engine;
use colorgrad::{BlendMode, Color, Gradient, GradientBuilder, LinearGradient};
use rheplicant::Array;

use crate::chart::Labels;
use crate::scale::extent;
use crate::{Chart, Figure, Quantity, Result, drawing};

/// The palette's last entry marks cells that have no value.
const LEVELS: usize = 255;
const MISSING: [u8; 3] = [120, 120, 120];

/// A colour map. Both are perceptually uniform, and show a missing value as grey.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colours {
    /// Viridis, from the smallest value to the largest.
    Sequential,
    /// Blue through white to red, in straight lines through Oklab, centred on zero.
    Diverging,
}

impl Colours {
    fn palette(self) -> Result<Vec<[u8; 3]>> {
        let colours = match self {
            Self::Sequential => colorgrad::preset::viridis().colors(LEVELS),
            Self::Diverging => {
                let stops = [[0.45, -0.03, -0.12], [0.98, 0.0, 0.0], [0.45, 0.11, 0.057]]
                    .map(|[l, a, b]| Color::from_oklaba(l, a, b, 1.0));
                let gradient = GradientBuilder::new()
                    .colors(&stops)
                    .mode(BlendMode::Oklab)
                    .build::<LinearGradient>();
                gradient.map_err(drawing)?.colors(LEVELS)
            }
        };
        Ok(colours
            .iter()
            .map(|colour| colour.clamp().to_rgba8())
            .map(|[red, green, blue, _]| [red, green, blue])
            .chain([MISSING])
            .collect())
    }
}

/// Fills `chart` with `values`, whose first row is at the bottom, and puts a colour bar beside it.
pub(crate) fn heat_map(
    mut chart: Chart,
    values: &Array,
    quantity: &Quantity,
    colours: Colours,
    height: u32,
) -> Result<Figure> {
    let [low, high] = extent(values.values().iter().copied());
    let [low, high] =
        if colours == Colours::Diverging { [-high.max(-low), high.max(-low)] } else { [low, high] };
    let level = |value: f64| match value.is_finite() {
        true if high > low => ((value - low) / (high - low) * (LEVELS - 1) as f64).round() as u8,
        true => (LEVELS / 2) as u8,
        false => LEVELS as u8,
    };
    let palette = colours.palette()?;
    chart.image =
        Some(image(values.shape(), &palette, |row, column| level(values.at(row, column)))?);
    let mut bar = Chart::new(Quantity::default(), quantity.clone(), [14, height]);
    (bar.ranges[1], bar.labels) = (Some([low, high]), [Labels::Hidden, Labels::Opposite]);
    bar.image = Some(image([LEVELS, 1], &palette, |row, _| row as u8)?);
    Ok(beside(chart.draw()?, bar.draw()?))
}

/// Two figures side by side, with their heads level.
pub(crate) fn beside(mut left: Figure, mut right: Figure) -> Figure {
    let height = left.size[1].max(right.size[1]);
    (left.size[1], right.size[1]) = (height, height);
    Figure::row([left, right])
}

/// A PNG of palette entries as a `data:` address, with the first row at the bottom.
pub(crate) fn image(
    [rows, columns]: [usize; 2],
    palette: &[[u8; 3]],
    entry: impl Fn(usize, usize) -> u8,
) -> Result<String> {
    let pixels: Vec<u8> = (0..rows)
        .rev()
        .flat_map(|row| (0..columns).map(move |column| (row, column)))
        .map(|(row, column)| entry(row, column))
        .collect();
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, columns as u32, rows as u32);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_palette(palette.concat());
    let mut writer = encoder.write_header().map_err(drawing)?;
    writer.write_image_data(&pixels).and_then(|()| writer.finish()).map_err(drawing)?;
    Ok(format!("data:image/png;base64,{}", base64::engine::general_purpose::STANDARD.encode(bytes)))
}
