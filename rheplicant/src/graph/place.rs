//! Puts operators on nodes, and refuses placements that would give a wrong answer.

use super::{Kind, SignalGraph};
use crate::{AnyOperator, AssemblyError, Operator};

/// An operator and where it goes. Any operator converts into one that stands at its home node.
#[derive(Clone, Debug)]
pub struct At {
    pub(super) nodes: Option<Vec<String>>,
    pub(super) operator: AnyOperator,
}

impl At {
    /// Places `operator` at `node`, whatever its home.
    pub fn node(node: &str, operator: impl Operator) -> Self {
        Self::region([node], operator)
    }

    /// Lets one operator stand for a whole path of nodes. It answers to the last.
    pub fn region<S: Into<String>>(
        nodes: impl IntoIterator<Item = S>,
        operator: impl Operator,
    ) -> Self {
        Self {
            nodes: Some(nodes.into_iter().map(Into::into).collect()),
            operator: operator.erase(),
        }
    }
}

impl<T: Operator> From<T> for At {
    fn from(operator: T) -> Self {
        Self { nodes: None, operator: operator.erase() }
    }
}

/// Where one operator stands, and what it is called.
#[derive(Clone, Debug)]
pub(super) struct Placed {
    /// One node, or a region.
    pub path: Vec<usize>,
    /// The node's id, with `_1`, `_2` and so on where it holds several.
    pub instance: String,
    /// What its parameters' paths start with.
    pub address: String,
    pub label: Option<String>,
}

impl Placed {
    pub fn last(&self) -> usize {
        self.path[self.path.len() - 1]
    }
}

pub(super) fn place(graph: &SignalGraph, items: &[At]) -> Result<Vec<Placed>, AssemblyError> {
    if items.is_empty() {
        return Err(AssemblyError::Empty);
    }
    let paths = items.iter().map(|item| path(graph, item)).collect::<Result<Vec<_>, _>>()?;
    let claims = |node: usize| paths.iter().filter(move |path| path.contains(&node));
    let mut placed: Vec<Placed> = Vec::new();
    for (item, path) in items.iter().zip(&paths) {
        let shareable =
            |node: usize| graph.nodes()[node].many && claims(node).all(|path| path.len() == 1);
        if let Some(&node) = path.iter().find(|&&node| claims(node).count() > 1 && !shareable(node))
        {
            return Err(AssemblyError::Occupied(graph.id(node)));
        }
        check_home(graph, item, path[0])?;
        let last = path[path.len() - 1];
        let (id, rule) = (graph.id(last), item.operator.must_precede());
        for target in rule.nodes {
            let node = graph.index(&target)?;
            if claims(node).count() > 0
                && !path.contains(&node)
                && !graph.downstream(|from| from == last)[node]
            {
                return Err(AssemblyError::Order { node: id, target, because: rule.because });
            }
        }
        let number = placed.iter().filter(|other| other.last() == last).count() + 1;
        let instance = match claims(last).count() {
            1 => id.clone(),
            _ if graph.forks_after(last) => return Err(AssemblyError::ForkedInstances(id)),
            _ => format!("{id}_{number}"),
        };
        let label = item.operator.label().map(String::from);
        let address = match &label {
            Some(label) if graph.nodes()[last].many => format!("{id}.{label}"),
            _ => instance.clone(),
        };
        if instance != id && graph.index(&instance).is_ok() {
            return Err(AssemblyError::NameClash(instance));
        }
        if placed.iter().any(|other| other.address == address) {
            return Err(AssemblyError::NameClash(address));
        }
        placed.push(Placed { path: path.clone(), instance, address, label });
    }
    Ok(placed)
}

fn path(graph: &SignalGraph, item: &At) -> Result<Vec<usize>, AssemblyError> {
    let ids = item
        .nodes
        .clone()
        .unwrap_or_else(|| item.operator.node().into_iter().map(String::from).collect());
    let path = ids.iter().map(|id| graph.index(id)).collect::<Result<Vec<_>, _>>()?;
    let (Some(&first), Some(&last)) = (path.first(), path.last()) else {
        return Err(AssemblyError::Homeless(item.operator.default_name()));
    };
    if let Some(end) = [first, last].into_iter().find(|&end| !graph.nodes()[end].holds_operators())
    {
        return Err(AssemblyError::NotASlot(graph.id(end)));
    }
    for step in path.windows(2) {
        if !graph.edges().contains(&(step[0], step[1])) {
            return Err(AssemblyError::RegionGap {
                from: graph.id(step[0]),
                to: graph.id(step[1]),
            });
        }
        if let Some(other) = graph.children(step[0]).find(|&child| child != step[1]) {
            return Err(AssemblyError::RegionLeak {
                node: graph.id(step[0]),
                consumer: graph.id(other),
            });
        }
    }
    Ok(path)
}

/// A source in a transform's place would overwrite the signal that reaches it.
fn check_home(graph: &SignalGraph, item: &At, first: usize) -> Result<(), AssemblyError> {
    let is_source = |node: usize| graph.nodes()[node].kind == Kind::Source;
    match item.operator.node().and_then(|home| graph.index(home).ok()) {
        Some(home) if is_source(home) != is_source(first) => {
            Err(AssemblyError::WrongKind { home: graph.id(home), node: graph.id(first) })
        }
        _ => Ok(()),
    }
}
