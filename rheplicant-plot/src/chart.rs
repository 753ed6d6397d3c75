//! One pair of axes, and what is drawn on them.

use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::scale::{Scale, extent, shortened};
use crate::{Figure, Quantity, Result, drawing};

/// plotters rounds to whole pixels, so it draws this many times too large and is scaled back.
const ZOOM: u32 = 4;
/// The room for an axis's numbers and label, and beyond the other two sides, in pixels.
pub(crate) const LEFT: u32 = 68;
const BOTTOM: u32 = 44;
const MARGIN: u32 = 12;
/// A longer series is drawn by its envelope, which looks the same.
const MAX_POINTS: usize = 1200;

/// A colour, from a set that stays distinct with colour blindness (Okabe & Ito).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ink(pub(crate) [u8; 3]);

impl Ink {
    /// For what is given: data, or the truth.
    pub const BLACK: Self = Self([20, 20, 20]);
    /// For what is inferred.
    pub const BLUE: Self = Self([0, 114, 178]);
    /// For a second line.
    pub const RED: Self = Self([213, 94, 0]);
    /// For guides.
    pub const GREY: Self = Self([140, 140, 140]);

    /// The colour of the series numbered `index`. They repeat after eight.
    pub fn series(index: usize) -> Self {
        let others =
            [[0, 158, 115], [204, 121, 167], [230, 159, 0], [86, 180, 233], [240, 228, 66]]
                .map(Self);
        [&[Self::BLUE, Self::RED][..], &others, &[Self::GREY]].concat()[index % 8]
    }

    fn colour(self) -> RGBColor {
        RGBColor(self.0[0], self.0[1], self.0[2])
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Line,
    Dots,
    Band,
    Bars,
}

/// Each point is `[x, low, high]`, with `low = high` for a line or dots.
struct Mark {
    style: Style,
    ink: Ink,
    points: Vec<[f64; 3]>,
}

/// How an axis is labelled.
pub(crate) enum Labels {
    Numbers,
    /// Numbers on the right, for a colour bar.
    Opposite,
    /// Names at these values, in place of numbers.
    Names(Vec<(f64, String)>),
    Hidden,
}

/// A plot under construction. Points that are not finite are left out, and break a line.
pub struct Chart {
    quantities: [Quantity; 2],
    /// Of the area inside the axes, in pixels.
    size: [u32; 2],
    pub(crate) ranges: [Option<[f64; 2]>; 2],
    pub(crate) labels: [Labels; 2],
    /// The address of a picture that fills the axes.
    pub(crate) image: Option<String>,
    marks: Vec<Mark>,
    legend: Vec<(String, [u8; 3])>,
}

impl Chart {
    /// Empty axes that enclose `size` pixels, across and up.
    pub fn new(x: Quantity, y: Quantity, size: [u32; 2]) -> Self {
        let (size, labels) =
            (size.map(|pixels| pixels.clamp(1, 10_000)), [Labels::Numbers, Labels::Numbers]);
        Self {
            quantities: [x, y],
            size,
            ranges: [None; 2],
            labels,
            image: None,
            marks: Vec::new(),
            legend: Vec::new(),
        }
    }

    /// Joins the points `(x, y)` in order.
    pub fn line(self, x: &[f64], y: &[f64], ink: Ink) -> Self {
        self.mark(Style::Line, [x, y, y], ink)
    }

    /// Marks the points `(x, y)`.
    pub fn dots(self, x: &[f64], y: &[f64], ink: Ink) -> Self {
        self.mark(Style::Dots, [x, y, y], ink)
    }

    /// Shades between `low` and `high`.
    pub fn band(self, x: &[f64], low: &[f64], high: &[f64], ink: Ink) -> Self {
        self.mark(Style::Band, [x, low, high], ink)
    }

    /// Draws a bar from `low` to `high` at each `x`.
    pub fn bars(self, x: &[f64], low: &[f64], high: &[f64], ink: Ink) -> Self {
        self.mark(Style::Bars, [x, low, high], ink)
    }

    /// Enters the last thing drawn in the legend.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.legend.extend(self.marks.last().map(|mark| (name.into(), mark.ink.0)));
        self
    }

    fn mark(mut self, style: Style, [x, low, high]: [&[f64]; 3], ink: Ink) -> Self {
        let mut points: Vec<_> =
            x.iter().zip(low).zip(high).map(|((&x, &low), &high)| [x, low, high]).collect();
        if points.len() > MAX_POINTS {
            let envelope = |run: &[[f64; 3]]| {
                let ([low, high], [first, last]) = (
                    extent(run.iter().flat_map(|point| [point[1], point[2]])),
                    [run[0][0], run[run.len() - 1][0]],
                );
                if matches!(style, Style::Line | Style::Dots) {
                    [[first, low, low], [last, high, high]]
                } else {
                    [[first, low, high], [last, low, high]]
                }
            };
            points =
                points.chunks(points.len().div_ceil(MAX_POINTS / 2)).flat_map(envelope).collect();
        }
        self.marks.push(Mark { style, ink, points });
        self
    }

    fn scale(&self, axis: usize) -> Scale {
        let fitted = || {
            let points =
                self.marks.iter().flat_map(|mark| &mark.points).filter(|point| is_finite(point));
            let [low, high] = extent(points.flat_map(|point| [point[axis], point[2 * axis]]));
            [low - 0.04 * (high - low), high + 0.04 * (high - low)]
        };
        Scale::new(&self.quantities[axis], self.ranges[axis].unwrap_or_else(fitted))
    }

    /// The finished picture.
    pub fn draw(&self) -> Result<Figure> {
        let room = |axis: usize| match &self.labels[axis] {
            Labels::Hidden => 0,
            Labels::Names(names) => {
                14 + 7 * names
                    .iter()
                    .map(|name| shortened(&name.1).chars().count() as u32)
                    .max()
                    .unwrap_or(0)
            }
            _ => [BOTTOM, LEFT][axis],
        };
        let (left, right) =
            if let Labels::Opposite = self.labels[1] { (0, LEFT) } else { (room(1), 0) };
        let size = [left + self.size[0] + right + MARGIN, MARGIN + self.size[1] + room(0)];
        let mut text = String::new();
        self.plot(
            &SVGBackend::with_string(&mut text, (size[0] * ZOOM, size[1] * ZOOM))
                .into_drawing_area(),
            [left, right, room(0)],
        )?;
        // A number at the very end of an axis reaches a little past the drawing.
        let (text, [width, height]) =
            (text.replacen("<svg ", "<svg overflow=\"visible\" ", 1), self.size);
        let image = self.image.iter().map(|address| {
            format!(
                "<image x=\"{left}\" y=\"{MARGIN}\" width=\"{width}\" height=\"{height}\" \
                 preserveAspectRatio=\"none\" style=\"image-rendering:pixelated\" \
                 href=\"{address}\"/>"
            )
        });
        let body = format!(
            "{}<g transform=\"scale({})\">{text}</g>",
            image.collect::<String>(),
            1.0 / f64::from(ZOOM)
        );
        Ok(Figure::column([Figure::legend(&self.legend, left, size[0]), Figure { size, body }]))
    }

    fn plot(
        &self,
        area: &DrawingArea<SVGBackend, plotters::coord::Shift>,
        [left, right, bottom]: [u32; 3],
    ) -> Result<()> {
        let [x, y] = [0, 1].map(|axis| self.scale(axis));
        let mut axes = ChartBuilder::on(area)
            .margin_top(MARGIN * ZOOM)
            .margin_right(MARGIN * ZOOM)
            .x_label_area_size(bottom * ZOOM)
            .y_label_area_size(left * ZOOM)
            .right_y_label_area_size(right * ZOOM)
            .build_cartesian_2d(x.range[0]..x.range[1], y.range[0]..y.range[1])
            .map_err(drawing)?;
        let numbered =
            |axis: usize| matches!(self.labels[axis], Labels::Numbers | Labels::Opposite);
        let ticks = |axis: usize, spacing: u32| {
            if numbered(axis) { (self.size[axis] / spacing).max(2) as usize + 1 } else { 0 }
        };
        let title = |axis: usize, scale: &Scale| {
            if numbered(axis) { scale.label.clone() } else { String::new() }
        };
        // plotters scales a font's size down by 1.24.
        let font = |pixels: f64| ("sans-serif", 1.24 * pixels * f64::from(ZOOM)).into_font();
        axes.configure_mesh()
            .disable_mesh()
            .x_labels(ticks(0, 55))
            .y_labels(ticks(1, 30))
            .x_label_formatter(&|&value| x.tick(value))
            .y_label_formatter(&|&value| y.tick(value))
            .x_desc(title(0, &x))
            .y_desc(title(1, &y))
            .label_style(font(11.0))
            .axis_desc_style(font(12.0))
            .axis_style(BLACK.stroke_width(ZOOM))
            .set_all_tick_mark_size(4 * ZOOM)
            .draw()
            .map_err(drawing)?;
        for (axis, labels) in self.labels.iter().enumerate() {
            let Labels::Names(names) = labels else { continue };
            for (value, name) in names {
                let (foot, gap) = (
                    axes.backend_coord(
                        &[(x.show(*value), y.range[0]), (x.range[0], y.show(*value))][axis],
                    ),
                    6 * ZOOM as i32,
                );
                let (place, turn) = if axis == 0 {
                    ((foot.0, foot.1 + gap), FontTransform::Rotate270)
                } else {
                    ((foot.0 - gap, foot.1), FontTransform::None)
                };
                let style = TextStyle::from(font(11.0).transform(turn))
                    .pos(Pos::new(HPos::Right, VPos::Center));
                area.draw_text(&shortened(name), &style, place).map_err(drawing)?;
            }
        }
        self.marks.iter().try_for_each(|mark| mark.plot(axes.plotting_area(), &x, &y))?;
        area.present().map_err(drawing)
    }
}

impl Mark {
    fn plot(
        &self,
        area: &DrawingArea<SVGBackend, Cartesian2d<RangedCoordf64, RangedCoordf64>>,
        x: &Scale,
        y: &Scale,
    ) -> Result<()> {
        let (colour, crowded) = (self.ink.colour(), self.points.len() > 150);
        for run in self.points.split(|point| !is_finite(point)).filter(|run| !run.is_empty()) {
            let [low, high] = [1, 2].map(|side| {
                run.iter().map(|point| (x.show(point[0]), y.show(point[side]))).collect::<Vec<_>>()
            });
            let stroke = colour.stroke_width(if crowded { ZOOM } else { 3 * ZOOM / 2 });
            let dot = |&point: &(f64, f64)| match crowded {
                true => area.draw(&Circle::new(point, 3 * ZOOM / 2, colour.mix(0.45).filled())),
                false => area.draw(&Circle::new(point, 5 * ZOOM / 2, colour.filled())),
            };
            match self.style {
                Style::Line if run.len() > 1 => area.draw(&PathElement::new(low, stroke)),
                Style::Band if run.len() > 1 => area.draw(&Polygon::new(
                    low.into_iter().chain(high.into_iter().rev()).collect::<Vec<_>>(),
                    colour.mix(0.28),
                )),
                Style::Line | Style::Dots => low.iter().try_for_each(dot),
                Style::Band | Style::Bars => low
                    .into_iter()
                    .zip(high)
                    .try_for_each(|(low, high)| area.draw(&PathElement::new([low, high], stroke))),
            }
            .map_err(drawing)?;
        }
        Ok(())
    }
}

fn is_finite(point: &[f64; 3]) -> bool {
    point.iter().all(|value| value.is_finite())
}
