//! Pictures of a template or a twin. The whole template is always drawn.

mod layout;
mod mermaid;
mod svg;
mod text;

use std::str::FromStr;

use crate::{Assembly, Error, Result, SignalGraph};

/// The colours of a drawing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Theme {
    /// Dark on white.
    #[default]
    Light,
    /// Light on near-black.
    Dark,
}

impl FromStr for Theme {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "light" => Ok(Self::Light),
            "dark" => Ok(Self::Dark),
            _ => Err(Error::unknown("theme", name, ["light", "dark"])),
        }
    }
}

struct Palette {
    page: &'static str,
    ink: &'static str,
    accent: &'static str,
    source: &'static str,
    transform: &'static str,
    processing: &'static str,
}

impl Theme {
    fn palette(self) -> Palette {
        let [page, ink, accent, source, transform, processing] = match self {
            Self::Light => ["#ffffff", "#1c2430", "#0b62c4", "#ffe3b3", "#cfe4fb", "#d5efd9"],
            Self::Dark => ["#14181f", "#e8edf4", "#62b0ff", "#6b4a12", "#1f4066", "#24502d"],
        };
        Palette { page, ink, accent, source, transform, processing }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Activity {
    /// Holds an operator.
    Lit,
    /// Passes the signal on unchanged.
    Skipped,
    /// A junction or selector where branches meet.
    Joining,
    Unreached,
}

/// A template or twin, ready to be written as text, Mermaid, SVG or HTML.
#[derive(Clone, Debug)]
pub struct Drawing {
    graph: SignalGraph,
    activity: Vec<Activity>,
    counts: Vec<usize>,
    title: Option<String>,
    theme: Theme,
}

impl SignalGraph {
    /// A drawing with every node at full strength.
    pub fn draw(&self) -> Drawing {
        let count = self.nodes().len();
        let (activity, counts) = (vec![Activity::Lit; count], vec![0; count]);
        Drawing { graph: self.clone(), activity, counts, title: None, theme: Theme::default() }
    }
}

impl Assembly {
    /// A drawing of the template, with the path of this twin's signal picked out.
    pub fn draw(&self) -> Drawing {
        let graph = self.graph();
        let counts: Vec<_> = (0..graph.nodes().len()).map(|node| self.count(node)).collect();
        let (skipped, between) = (self.skipped(), graph.between(|node| counts[node] > 0));
        let activity = graph.nodes().iter().enumerate().map(|(index, node)| match counts[index] {
            1.. => Activity::Lit,
            0 if skipped.contains(&&*node.id) => Activity::Skipped,
            0 if between[index] => Activity::Joining,
            0 => Activity::Unreached,
        });
        Drawing { activity: activity.collect(), counts, ..graph.draw() }
    }
}

impl Drawing {
    /// Sets the title.
    pub fn title(self, title: impl Into<String>) -> Self {
        Self { title: Some(title.into()), ..self }
    }

    /// Sets the colours.
    pub fn theme(self, theme: Theme) -> Self {
        Self { theme, ..self }
    }

    /// A page that needs no other file: the title, a legend and the picture.
    pub fn html(&self) -> String {
        let Palette { page, ink, source, transform, processing, .. } = self.theme.palette();
        let title = escape(self.title.as_deref().unwrap_or(self.graph.name()));
        let key = |colour: &str, name: &str| {
            format!("<span style=\"background:{colour}\">{name}</span> ")
        };
        let legend =
            key(source, "source") + &key(transform, "transform") + &key(processing, "processing");
        let picture = Self { title: None, ..self.clone() }.svg();
        format!(
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>{title}</title>
<style>
body{{background:{page};color:{ink};font:15px sans-serif;margin:2em}}
span{{padding:.2em .6em;border-radius:6px}}
svg{{max-width:100%;height:auto}}
</style>
<h1>{title}</h1>
<p>{legend}Bold boxes hold an operator, paler ones pass the signal on, and the palest are not
reached. Dashed boxes have no stock operator.</p>
{picture}</html>
"#
        )
    }

    fn label(&self, node: usize) -> String {
        let name = self.graph.nodes()[node].id.replace('_', " ");
        if self.counts[node] > 1 { format!("{name} (x{})", self.counts[node]) } else { name }
    }
}

/// Text made safe for the content or a quoted attribute of an HTML or SVG element.
pub fn escape(text: &str) -> String {
    text.chars().fold(String::new(), |mut safe, c| {
        match c {
            '&' | '<' | '>' | '"' | '\'' => safe += &format!("&#{};", u32::from(c)),
            // XML has no way to write most control characters.
            _ if c.is_control() => safe.push(' '),
            _ => safe.push(c),
        }
        safe
    })
}
