//! Drawings as Mermaid flowcharts.

use super::{Activity, Drawing, Palette};
use crate::Kind;

/// Words that Mermaid's flowchart grammar would not take as the name of a node.
const KEYWORDS: [&str; 13] = [
    "end",
    "graph",
    "flowchart",
    "subgraph",
    "class",
    "classDef",
    "style",
    "linkStyle",
    "click",
    "call",
    "href",
    "default",
    "interpolate",
];

impl Drawing {
    /// Mermaid text, for a README or a notebook.
    pub fn mermaid(&self) -> String {
        let nodes = self.graph.nodes();
        let name = |index: usize| {
            let id = &*nodes[index].id;
            let plain = id.starts_with(|c: char| c.is_ascii_alphabetic())
                && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if plain && !KEYWORDS.contains(&id) { id.to_owned() } else { format!("_{index}") }
        };
        let shapes = nodes.iter().enumerate().map(|(index, node)| match node.kind {
            Kind::Junction => format!("{}((\"+\"))", name(index)),
            Kind::Selector => format!("{}{{\"/\"}}", name(index)),
            _ => format!("{}[\"{}\"]", name(index), entities(&self.label(index))),
        });
        let edges =
            self.graph.edges().iter().map(|&(from, to)| format!("{} --> {}", name(from), name(to)));
        let Palette { page, ink, accent, transform, .. } = self.theme.palette();
        let styles = [
            format!("classDef lit fill:{transform},stroke:{accent},stroke-width:2px,color:{ink};"),
            format!("classDef wire fill:{page},stroke:{accent},color:{ink},opacity:0.55;"),
            format!("classDef dim fill:{page},stroke:{ink},color:{ink},opacity:0.22;"),
        ];
        let classes = self.activity.iter().enumerate().map(|(index, activity)| {
            let class = match activity {
                Activity::Lit => "lit",
                Activity::Skipped => "wire",
                Activity::Joining | Activity::Unreached => "dim",
            };
            format!("class {} {class};", name(index))
        });
        let title = self.title.iter().map(|title| format!("accTitle: {}", entities(title)));
        let lines = title.chain(shapes).chain(edges).chain(styles).chain(classes);
        lines.fold("flowchart TD".to_owned(), |text, line| text + "\n  " + &line)
    }
}

/// Mermaid reads `#60;` as the character numbered 60, and never as syntax.
fn entities(text: &str) -> String {
    let safe = |c: char| c.is_alphanumeric() || " ().,-".contains(c);
    text.chars()
        .map(|c| if safe(c) { c.to_string() } else { format!("#{};", u32::from(c)) })
        .collect()
}
