//! A signal graph: the places where operators may stand, and how they connect.

use std::collections::HashSet;
use std::sync::Arc;

use crate::{AssemblyError, Result, suggest};

/// What a node does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Creates data. It has no input.
    Source,
    /// Changes data. It has at most one input.
    Transform,
    /// Adds two or more inputs, and holds no operator.
    Junction,
    /// Switches between two or more inputs, and holds no operator.
    Selector,
}

/// One place on a template.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// Its name.
    pub id: String,
    /// What it does.
    pub kind: Kind,
    /// What it stands for, in a few words.
    pub description: String,
    /// Whether it can hold several operators.
    pub many: bool,
    /// Whether it has no stock operator. This affects only drawings.
    pub reserved: bool,
    /// Whether it applies to recorded data too. This affects only drawings.
    pub processing: bool,
    /// The switch position of the branch that enters a selector from this node.
    pub position: Option<String>,
}

impl Node {
    /// A node for one operator.
    pub fn new(id: impl Into<String>, kind: Kind, description: impl Into<String>) -> Self {
        let (id, description) = (id.into(), description.into());
        Self {
            id,
            kind,
            description,
            many: false,
            reserved: false,
            processing: false,
            position: None,
        }
    }

    /// Lets the node hold several operators.
    pub fn many(self) -> Self {
        Self { many: true, ..self }
    }

    /// Marks the node as having no stock operator.
    pub fn reserved(self) -> Self {
        Self { reserved: true, ..self }
    }

    /// Marks the node as part of the processing.
    pub fn processing(self) -> Self {
        Self { processing: true, ..self }
    }

    /// Names the switch position that this node feeds.
    pub fn position(self, name: impl Into<String>) -> Self {
        Self { position: Some(name.into()), ..self }
    }

    pub(crate) fn holds_operators(&self) -> bool {
        matches!(self.kind, Kind::Source | Kind::Transform)
    }
}

/// A template: nodes and edges, both ordered, with one sink. Clones share it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignalGraph(Arc<Template>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Template {
    name: String,
    nodes: Vec<Node>,
    edges: Vec<(usize, usize)>,
    order: Vec<usize>,
}

impl SignalGraph {
    /// A template from its nodes and its `(from, to)` edges. The order of the edges into a junction
    /// or selector is the order of its branches.
    pub fn new<S: AsRef<str>>(
        name: impl Into<String>,
        nodes: Vec<Node>,
        edges: &[(S, S)],
    ) -> Result<Self> {
        let edges: Vec<_> = edges.iter().map(|(from, to)| (from.as_ref(), to.as_ref())).collect();
        let named = nodes.iter().map(|node| format!("the node `{}`", node.id));
        let mut named =
            named.chain(edges.iter().map(|(from, to)| format!("the edge from `{from}` to `{to}`")));
        let mut seen = HashSet::new();
        if let Some(repeated) = named.find(|name| !seen.insert(name.clone())) {
            return Err(AssemblyError::Repeated(repeated).into());
        }
        let mut graph = Self(Arc::new(Template {
            name: name.into(),
            nodes,
            edges: Vec::new(),
            order: Vec::new(),
        }));
        let edges = edges.iter().map(|(from, to)| Ok((graph.index(from)?, graph.index(to)?)));
        Arc::make_mut(&mut graph.0).edges = edges.collect::<Result<_>>()?;
        Arc::make_mut(&mut graph.0).order = graph.sorted()?;
        graph.check_degrees()?;
        Ok(graph)
    }

    /// The template's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The nodes, as declared.
    pub fn nodes(&self) -> &[Node] {
        &self.0.nodes
    }

    /// The edges, as declared, by the nodes' places in [`nodes`](Self::nodes).
    pub fn edges(&self) -> &[(usize, usize)] {
        &self.0.edges
    }

    /// Parents before children, and otherwise as declared.
    pub(crate) fn order(&self) -> &[usize] {
        &self.0.order
    }

    pub(crate) fn id(&self, node: usize) -> String {
        self.nodes()[node].id.clone()
    }

    pub(crate) fn index(&self, id: &str) -> Result<usize, AssemblyError> {
        let ids = || self.nodes().iter().map(|node| &node.id);
        let unknown = || AssemblyError::UnknownNode { name: id.into(), hint: suggest(id, ids()) };
        ids().position(|own| own == id).ok_or_else(unknown)
    }

    pub(crate) fn parents(&self, node: usize) -> impl Iterator<Item = usize> {
        self.edges().iter().filter(move |edge| edge.1 == node).map(|edge| edge.0)
    }

    pub(crate) fn children(&self, node: usize) -> impl Iterator<Item = usize> {
        self.edges().iter().filter(move |edge| edge.0 == node).map(|edge| edge.1)
    }

    /// Marks the nodes that a marked one feeds, directly or not.
    pub(crate) fn downstream(&self, marked: impl Fn(usize) -> bool) -> Vec<bool> {
        self.order().iter().fold(vec![false; self.nodes().len()], |mut reached, &node| {
            reached[node] = self.parents(node).any(|parent| marked(parent) || reached[parent]);
            reached
        })
    }

    /// Marks the nodes that lie on a path between two marked ones.
    pub(crate) fn between(&self, marked: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut feeds = vec![false; self.nodes().len()];
        for &node in self.order().iter().rev() {
            feeds[node] = self.children(node).any(|child| marked(child) || feeds[child]);
        }
        self.downstream(marked).into_iter().zip(feeds).map(|(fed, feeds)| fed && feeds).collect()
    }

    /// Whether there is more than one path from `node` to the sink.
    pub(crate) fn forks_after(&self, node: usize) -> bool {
        let later = self.downstream(|other| other == node);
        (0..later.len())
            .any(|other| (other == node || later[other]) && self.children(other).count() > 1)
    }

    fn sorted(&self) -> Result<Vec<usize>, AssemblyError> {
        let (mut order, mut taken) = (Vec::new(), vec![false; self.nodes().len()]);
        while let Some(waiting) = taken.iter().position(|taken| !taken) {
            let ready =
                |&node: &usize| !taken[node] && self.parents(node).all(|parent| taken[parent]);
            let Some(next) = (0..taken.len()).find(ready) else {
                // Going back through waiting parents for long enough must end on the cycle.
                let back =
                    |node, _| self.parents(node).find(|&parent| !taken[parent]).unwrap_or(node);
                return Err(AssemblyError::Cycle(self.id((0..taken.len()).fold(waiting, back))));
            };
            taken[next] = true;
            order.push(next);
        }
        Ok(order)
    }

    fn check_degrees(&self) -> Result<(), AssemblyError> {
        let sinks = (0..self.nodes().len()).filter(|&node| self.children(node).next().is_none());
        let sinks: Vec<_> = sinks.map(|node| self.id(node)).collect();
        if sinks.len() != 1 {
            return Err(AssemblyError::Sinks(sinks));
        }
        for (index, node) in self.nodes().iter().enumerate() {
            let found = self.parents(index).count();
            let expected = match (node.kind, found) {
                (Kind::Source, 1..) => "none",
                (Kind::Transform, 2..) => "at most one",
                (Kind::Junction | Kind::Selector, ..2) => "two or more",
                _ => continue,
            };
            return Err(AssemblyError::InDegree { node: node.id.clone(), found, expected });
        }
        Ok(())
    }
}
