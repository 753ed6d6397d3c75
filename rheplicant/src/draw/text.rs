//! Drawings as plain text.

use super::{Activity, Drawing};
use crate::Kind;

impl Drawing {
    /// An outline of the occupied nodes. Stages follow each other downwards, and branches are
    /// indented above the point where they meet.
    pub fn text(&self) -> String {
        self.graph.order().last().map(|&sink| self.outline(sink).join("\n")).unwrap_or_default()
    }

    fn outline(&self, index: usize) -> Vec<String> {
        let node = &self.graph.nodes()[index];
        let name = node.id.escape_debug();
        // What comes before a fork is written out once, on its first branch.
        let upstream = |parent: usize| match self.graph.children(parent).next() {
            Some(first) if first != index && self.activity[parent] != Activity::Unreached => {
                vec![format!("({}, as above)", self.graph.nodes()[parent].id.escape_debug())]
            }
            _ => self.outline(parent),
        };
        let branches: Vec<_> =
            self.graph.parents(index).map(upstream).filter(|lines| !lines.is_empty()).collect();
        let meets = branches.len() > 1;
        let marked = |lines: Vec<String>| {
            let mark = move |(row, line)| {
                format!(
                    "{}{line}",
                    if !meets {
                        ""
                    } else if row == 0 {
                        "+-- "
                    } else {
                        "|   "
                    }
                )
            };
            lines.into_iter().enumerate().map(mark)
        };
        let own = match node.kind {
            Kind::Junction if meets => Some(format!("{name} (sum)")),
            Kind::Selector if meets => Some(format!("{name} (switch)")),
            _ if !node.holds_operators() || self.activity[index] != Activity::Lit => None,
            _ if self.counts[index] > 1 => Some(format!("{name} (x{})", self.counts[index])),
            _ => Some(name.to_string()),
        };
        branches.into_iter().flat_map(marked).chain(own).collect()
    }
}
