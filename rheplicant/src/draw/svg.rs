//! Drawings as SVG.

use super::layout::layout;
use super::{Activity, Drawing, Palette, escape};
use crate::Kind;

const LAYER: f64 = 44.0;
const BOX_HEIGHT: f64 = 26.0;
const RADIUS: f64 = 10.0;
/// A generous width for one character of a label.
const CHARACTER: f64 = 7.0;

impl Drawing {
    /// An SVG picture that needs no other file.
    pub fn svg(&self) -> String {
        let Palette { page, ink, accent, .. } = self.theme.palette();
        let nodes = self.graph.nodes();
        let longest =
            (0..nodes.len()).map(|node| self.label(node).chars().count()).max().unwrap_or(0);
        let box_width = 16.0 + CHARACTER * longest as f64;
        let (column, top) = (box_width + 12.0, if self.title.is_some() { 56.0 } else { 22.0 });
        let places = layout(&self.graph).into_iter();
        let places: Vec<_> =
            places.map(|(layer, x)| ((x + 0.5) * column, top + layer as f64 * LAYER)).collect();
        let width = places.iter().fold(0.0, |width, place| place.0.max(width)) + column / 2.0;
        let height = places.iter().fold(0.0, |height, place| place.1.max(height)) + 22.0;

        let mut svg = format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\" font-family=\"sans-serif\" font-size=\"12\" \
             text-anchor=\"middle\" fill=\"{ink}\">\n<rect width=\"{width}\" height=\"{height}\" \
             fill=\"{page}\"/>\n"
        );
        if let Some(title) = &self.title {
            svg += &format!(
                "<text x=\"{}\" y=\"24\" font-size=\"16\">{}</text>\n",
                width / 2.0,
                escape(title)
            );
        }
        let reach =
            |node: usize| if nodes[node].holds_operators() { BOX_HEIGHT / 2.0 } else { RADIUS };
        for &(from, to) in self.graph.edges() {
            let ((x0, y0), (x1, y1)) = (places[from], places[to]);
            let live = [from, to].iter().all(|&node| self.activity[node] != Activity::Unreached);
            let (stroke, opacity) = if live { (accent, 1.0) } else { (ink, 0.22) };
            // An edge from the side runs down and then across, clear of the boxes above it.
            let end = if x0 == x1 || nodes[to].holds_operators() {
                format!("L{x1} {}", y1 - reach(to))
            } else {
                format!("V{y1} H{}", x1 + RADIUS.copysign(x0 - x1))
            };
            svg += &format!(
                "<path d=\"M{x0} {} {end}\" fill=\"none\" stroke=\"{stroke}\" \
                 stroke-width=\"1.5\" opacity=\"{opacity}\"/>\n",
                y0 + reach(from)
            );
        }
        svg.extend(
            places.iter().enumerate().map(|(node, &place)| self.symbol(node, place, box_width)),
        );
        svg + "</svg>\n"
    }

    fn symbol(&self, index: usize, (x, y): (f64, f64), width: f64) -> String {
        let (node, palette) = (&self.graph.nodes()[index], self.theme.palette());
        let (opacity, stroke) = match (self.activity[index], node.holds_operators()) {
            (Activity::Unreached, _) => (0.22, palette.ink),
            (Activity::Lit, _) | (_, false) => (1.0, palette.accent),
            _ => (0.55, palette.ink),
        };
        let outline = format!("stroke=\"{stroke}\" stroke-width=\"1.5\"");
        let hollow = format!("fill=\"{}\" {outline}", palette.page);
        let shape = match node.kind {
            Kind::Junction => {
                format!("<circle r=\"{RADIUS}\" {hollow}/><path d=\"M-6 0H6M0 -6V6\" {outline}/>")
            }
            Kind::Selector => format!(
                "<path d=\"M0 -12L12 0L0 12L-12 0Z\" {hollow}/><path d=\"M-3 5L3 -5\" {outline}/>"
            ),
            kind => {
                let own = if kind == Kind::Source { palette.source } else { palette.transform };
                let fill = if node.processing { palette.processing } else { own };
                let dashes = if node.reserved { " stroke-dasharray=\"4 3\"" } else { "" };
                format!(
                    "<rect x=\"{}\" y=\"{}\" width=\"{width}\" height=\"{BOX_HEIGHT}\" rx=\"7\" \
                     fill=\"{fill}\" {outline}{dashes}/><text y=\"4\">{}</text>",
                    -width / 2.0,
                    -BOX_HEIGHT / 2.0,
                    escape(&self.label(index))
                )
            }
        };
        let tooltip = escape(&format!("{}: {}", node.id, node.description));
        format!(
            "<g transform=\"translate({x} {y})\" \
             opacity=\"{opacity}\"><title>{tooltip}</title>{shape}</g>\n"
        )
    }
}
